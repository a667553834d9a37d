"""MLflow's model registry."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from coldchain_registry.errors import Refused, UsageError, suggestion
from coldchain_registry.mlflow import private
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.mlflow.runs import Runs, is_missing, transferring
from coldchain_registry.shortages import raise_if_shortage, require_temporary_room
from coldchain_registry.signing.signatures import MLFLOW_DOWNLOAD_NOTE

PAGE_SIZE = 1000
_MODEL_DESCRIPTION = (
    "Frozen, checked and signed by Coldchain. Move its aliases with coldchain promote and coldchain rollback: "
    "one that is moved here delivers nothing, and is set back."
)


def _version(raw: ModelVersion) -> Version:
    return Version(raw.name, int(raw.version), raw.creation_timestamp, raw.source or "", raw.run_id or None, raw.tags)


class Tracking(Runs):
    """One MLflow: its runs, and its model registry."""

    def names(self) -> list[str]:
        return [model.name for model in self.pages(partial(private.search_models, self.client))]

    def model(self, name: str) -> Model:
        if (model := self.if_present(self.client.get_registered_model, name)) is None:
            return Model({}, {}, exists=False)
        return Model({alias: int(number) for alias, number in model.aliases.items()}, model.tags)

    def aliases(self, name: str) -> Mapping[str, int]:
        """A model's aliases. Raises `UsageError` if there is no such model."""
        if not (model := self.model(name)).exists:
            raise UsageError(f"MLflow at {self.shown_uri} has no model named {name!r}.{suggestion(name, self.names())}")
        return model.aliases

    def resolve(self, uri: ModelUri) -> Version:
        aliases = self.aliases(uri.name)
        if uri.alias and uri.alias not in aliases:
            raise UsageError(f"Model {uri.name!r} has no alias {uri.alias!r}.{suggestion(uri.alias, aliases)}")
        number = aliases[uri.alias] if uri.alias else uri.version
        if number is None:
            if not (versions := self.versions(uri.name)):
                raise UsageError(f"Model {uri.name!r} has no version yet.")
            return versions[-1]
        if (version := self.if_present(self.client.get_model_version, uri.name, str(number))) is None:
            raise UsageError(f"Model {uri.name!r} has no version {number}.")
        return _version(version)

    def tagged(self, tag: str, digest: str) -> list[Version]:
        """Versions of any model whose `tag` is the hexadecimal `digest`, lowest number first."""
        return self._search(f"tags.`{tag}` = '{bytes.fromhex(digest).hex()}'")

    def versions(self, name: str) -> list[Version]:
        """All of a model's versions, lowest number first."""
        # MLflow's filters have no escapes, so whatever could end the string becomes a wildcard.
        pattern = re.sub(r"[^A-Za-z0-9_.-]+", "%", name)
        found = self._search(f"name {'=' if pattern == name and '%' not in name else 'LIKE'} '{pattern}'")
        return [version for version in found if version.name == name]

    def location(self, version: Version) -> str:
        """Where a version's files are."""
        with self.translated():
            return private.download_uri(self.client, version.name, version.number)

    def download(self, version: Version, folder: Path) -> None:
        """Copy a version's files to `folder`, without what downloading or loading them adds."""
        folder.mkdir(parents=True)
        empty = f"Cannot export {version.uri}: its files at {version.source} are missing or empty."
        with self.translated():
            try:
                location = private.download_uri(self.client, version.name, version.number)
                with transferring():
                    copy = mlflow.artifacts.download_artifacts(
                        location, dst_path=str(folder), tracking_uri=self.uri, registry_uri=self.uri
                    )
            except MlflowException as error:
                for cause in private.failed_downloads(error):
                    raise_if_shortage(cause, folder)
                require_temporary_room()  # for a runs:/ source, MLflow drops the cause and says that there are no files
                if is_missing(error) or "No such file" in error.message or "RESOURCE_DOES_NOT" in error.message:
                    raise Refused(empty) from error
                raise
            except FileNotFoundError as error:
                raise Refused(empty) from error
        if Path(copy).is_dir() and Path(copy).resolve() != folder.resolve():  # some stores add a level
            nested = Path(copy).rename(folder.with_name(f"{folder.name}.nested"))
            shutil.rmtree(folder)
            nested.rename(folder)
        (folder / MLFLOW_DOWNLOAD_NOTE).unlink(missing_ok=True)
        for cache in list(folder.rglob("__pycache__")):
            shutil.rmtree(cache)
        if not any(path.is_file() for path in folder.rglob("*")):
            raise Refused(empty)

    def create_version(self, name: str, source: str, run_id: str, tags: Mapping[str, str], description: str) -> None:
        with self.translated():
            try:
                self.client.create_registered_model(name, description=_MODEL_DESCRIPTION)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            self.client.create_model_version(name, source, run_id, dict(tags), description=description)

    def delete_version(self, version: Version) -> None:
        self._write(self.client.delete_model_version, version.name, str(version.number), if_present=True)

    def set_alias(self, name: str, alias: str, number: int | None) -> None:
        """Point an alias at a version, or with None remove it."""
        if number is None:
            self._write(self.client.delete_registered_model_alias, name, alias)
        else:
            self._write(self.client.set_registered_model_alias, name, alias, str(number))

    def set_model_tag(self, name: str, tag: str, value: str) -> None:
        self._write(self.client.set_registered_model_tag, name, tag, value)

    def set_tag(self, name: str, number: int, tag: str, value: str | None) -> None:
        """Tag a version, or with None remove the tag. A version that is gone needs neither."""
        if value is None:
            self._write(self.client.delete_model_version_tag, name, str(number), tag, if_present=True)
        else:
            self._write(self.client.set_model_version_tag, name, str(number), tag, value, if_present=True)

    def _write(self, call: Callable[..., None], *arguments: str, if_present: bool = False) -> None:
        """Make an idempotent write, and repeat it if it lost a race. Failed requests are the client's to retry."""
        with self.translated():
            for tries_left in (2, 1, 0):
                try:
                    call(*arguments)
                    return
                except MlflowException as error:
                    if if_present and is_missing(error):
                        return
                    # Of those who set an alias or a tag for the first time at once, all but one get BAD_REQUEST.
                    if not tries_left or error.error_code != "BAD_REQUEST":
                        raise

    def _search(self, query: str) -> list[Version]:
        # By default pages follow the time of the last change, so that a version could move from one to another.
        order = ["name ASC", "version_number ASC"]
        found = self.pages(self.client.search_model_versions, filter_string=query, order_by=order)
        return sorted(map(_version, found), key=lambda version: version.number)

    def pages(self, search: Callable[..., Any], *query: Any, **arguments: Any) -> Iterator[Any]:
        """All that one of the client's searches finds."""
        token = None
        while True:
            with self.translated():
                page = search(*query, max_results=PAGE_SIZE, page_token=token, **arguments)
            yield from page
            if not (token := page.token):
                return
