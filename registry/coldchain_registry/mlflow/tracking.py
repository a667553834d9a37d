"""MLflow's model registry."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from coldchain_registry.errors import PermissionDenied, UsageError, suggestion
from coldchain_registry.mlflow import downloads, private, unity_catalog
from coldchain_registry.mlflow.entities import Model, Source, Version
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.mlflow.runs import Runs, is_missing, pages

logger = logging.getLogger(__name__)

PAGE_SIZE = 10_000
_MODEL_DESCRIPTION = (
    "Frozen, checked and signed by Coldchain. Move its aliases with coldchain promote and coldchain rollback: "
    "one that is moved here delivers nothing, and is set back."
)
_ABSENT_TAG = "coldchain_permission_probe"


class Tracking(Runs):
    """One MLflow: its runs, and its model registry."""

    @cached_property
    def in_unity_catalog(self) -> bool:
        return unity_catalog.is_unity_catalog(self.registry_uri)

    def names(self) -> list[str]:
        with self.translated():
            return [model.name for model in pages(partial(private.search_models, self.client))]

    def require_reachable(self) -> None:
        with self.translated():
            private.search_models(self.client, max_results=1)

    def model(self, name: str) -> Model:
        try:
            model = self.if_present(self.client.get_registered_model, name)
        except PermissionDenied:  # a server that hides models says the same of those that do not exist
            return Model({}, {}, exists=False, hidden=True)
        if model is None:
            return Model({}, {}, exists=False)
        latest = {version.current_stage: int(version.version) for version in model.latest_versions or []}
        stages = {stage: latest[stage] for stage in ("Staging", "Production") if stage in latest}
        aliases = {alias: int(number) for alias, number in model.aliases.items()}
        return Model(aliases, self._our_tags(model.tags), stages=stages)

    def aliases(self, name: str) -> Mapping[str, int]:
        """A model's aliases. Raises `UsageError` if there is no such model."""
        if not (model := self.model(name)).exists:
            hidden = ", or this user lacks the permission READ on it" if model.hidden else ""
            raise UsageError(
                f"MLflow at {self.shown_registry} has no model named {name!r}{hidden}.{suggestion(name, self.names())}"
            )
        return model.aliases

    def resolve(self, uri: ModelUri) -> Version:
        aliases = self.aliases(uri.name)
        if uri.alias and uri.alias not in aliases:
            raise UsageError(f"Model {uri.name!r} has no alias {uri.alias!r}.{suggestion(uri.alias, aliases)}")
        number = aliases[uri.alias] if uri.alias else uri.version
        if number is None:  # of several in a stage, MLflow loads the highest
            if not (versions := [item for item in self.versions(uri.name) if uri.stage in (None, item.stage)]):
                where = f"in the stage {uri.stage}" if uri.stage else "yet"
                raise UsageError(f"Model {uri.name!r} has no version {where}.")
            return versions[-1]
        if (version := self.if_present(self.client.get_model_version, uri.name, str(number))) is None:
            raise UsageError(f"Model {uri.name!r} has no version {number}.")
        return self._version(version)

    def tagged(self, name: str, tag: str, digest: str) -> list[Version]:
        """A model's versions whose `tag` is the hexadecimal `digest`, lowest number first."""
        if self.in_unity_catalog:
            return [version for version in self.versions(name) if version.tags.get(tag) == digest]
        return self._search(name, f"tags.`{tag}` = '{bytes.fromhex(digest).hex()}'")

    def versions(self, name: str) -> list[Version]:
        """All of a model's versions, lowest number first."""
        # MLflow's filters have no escapes, so whatever could end the string becomes a wildcard.
        pattern = re.sub(r"['\"\\]" if self.in_unity_catalog else r"[^A-Za-z0-9_.-]+", "%", name)
        return self._search(name, f"name{'=' if pattern == name and '%' not in name else ' LIKE '}'{pattern}'")

    def location(self, source: Source) -> str:
        """Where a source's files are."""
        if not isinstance(source, Version):
            return source.source
        if self.in_unity_catalog or self.registry_uri.startswith("databricks"):  # MLflow fetches a login for these
            return source.uri
        with self.translated():
            return private.download_uri(self.client, source.name, source.number)

    def download(self, source: Source, folder: Path) -> None:
        """Copy a source's files to `folder`. Raises `Refused` if they are gone."""
        downloads.download(self, source, self.if_present(self.location, source) or source.source, folder)

    def may_edit(self, name: str) -> bool:
        """Whether this user may change a model. It is tried by deleting a tag that no model has."""
        try:
            if self.registry_uri.startswith(("http://", "https://")):
                self._write(self.client.delete_registered_model_tag, name, _ABSENT_TAG, if_present=True)
        except PermissionDenied:
            return False
        return True

    def create_model(self, name: str) -> None:
        """Create an exported model, unless it exists."""
        with self.translated():
            try:
                self.client.create_registered_model(name, description=_MODEL_DESCRIPTION)
            except MlflowException as error:
                if not error.error_code.endswith("ALREADY_EXISTS") and not self.model(name).exists:
                    raise

    def create_version(
        self, name: str, source: str, run_id: str | None, tags: Mapping[str, str], description: str
    ) -> None:
        self.create_model(name)
        stored = {self._stored(tag): value for tag, value in tags.items()}
        with self.translated(f"register a version of {name}, which needs the permission EDIT on that model"):
            self.client.create_model_version(name, source, run_id, stored, description=description)

    def delete_version(self, version: Version) -> bool:
        """Returns whether this user may."""
        return self._delete(version.uri, self.client.delete_model_version, version.name, str(version.number))

    def set_alias(self, name: str, alias: str, number: int | None) -> bool:
        """Point an alias at a version, or with None remove it. False if this user may not remove it."""
        if number is None:
            return self._delete(f"{name}@{alias}", self.client.delete_registered_model_alias, name, alias)
        self._write(self.client.set_registered_model_alias, name, alias, str(number))
        return True

    def set_stage(self, name: str, number: int, stage: str) -> None:
        """Move a version to a stage. In the same write, those that were in Staging or Production are archived."""
        self._write(self.client.transition_model_version_stage, name, str(number), stage, stage != "Archived")

    def set_model_tag(self, name: str, tag: str, value: str) -> None:
        self._write(self.client.set_registered_model_tag, name, self._stored(tag), value)

    def set_tag(self, name: str, number: int, tag: str, value: str | None) -> None:
        """Tag a version, or with None remove the tag. A version that is gone needs neither."""
        where = name, str(number), self._stored(tag)
        if value is None:
            with suppress(PermissionDenied):  # deleting needs MANAGE, and emptying only EDIT
                return self._write(self.client.delete_model_version_tag, *where, if_present=True)
        return self._write(self.client.set_model_version_tag, *where, value or "", if_present=True)

    def _delete(self, what: str, call: Callable[..., None], name: str, which: str) -> bool:
        try:
            self._write(call, name, which, if_present=True)
        except PermissionDenied:
            logger.warning("%s should be removed from MLflow, which needs the permission MANAGE on %s.", what, name)
            return False
        return True

    def _write(self, call: Callable[..., object], name: str, *arguments: object, if_present: bool = False) -> None:
        """Make an idempotent write, and repeat it if it lost a race. Failed requests are the client's to retry."""
        with self.translated(f"change {name}, which needs the permission EDIT on that model"):
            for tries_left in (2, 1, 0):
                try:
                    call(name, *arguments)
                    return
                except MlflowException as error:
                    if if_present and is_missing(error):
                        return
                    # Of those who set an alias or a tag for the first time at once, all but one get BAD_REQUEST.
                    if not tries_left or error.error_code != "BAD_REQUEST":
                        raise

    def _search(self, name: str, query: str) -> list[Version]:
        # Pages follow the time of the last change, and Unity Catalog takes no other order. A version that changes
        # can therefore slip from one page to another, so several pages are read until a round finds nothing new.
        found: dict[int, Any] = {}
        while True:
            known = len(found)
            seen = self.if_present(lambda: list(pages(self.client.search_model_versions, query, size=PAGE_SIZE))) or []
            found |= {int(raw.version): raw for raw in seen if raw.name == name}
            if len(seen) <= PAGE_SIZE or len(found) == known:
                break
        if self.in_unity_catalog:
            found = {number: self.if_present(self.client.get_model_version, name, str(number)) for number in found}
        return [self._version(raw) for _, raw in sorted(found.items()) if raw is not None]

    def _version(self, raw: Any) -> Version:
        tags, stage = self._our_tags(raw.tags), raw.current_stage or "None"
        return Version(
            raw.name, int(raw.version), raw.creation_timestamp, raw.source or "", raw.run_id or None, tags, stage
        )

    def _stored(self, tag: str) -> str:
        return unity_catalog.stored_tag(tag) if self.in_unity_catalog else tag

    def _our_tags(self, tags: Mapping[str, str]) -> Mapping[str, str]:
        return {unity_catalog.our_tag(tag): value for tag, value in tags.items()} if self.in_unity_catalog else tags
