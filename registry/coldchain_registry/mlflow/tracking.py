"""MLflow's model registry."""

import re
import shutil
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from coldchain_registry.errors import Refused, UsageError, suggestion
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.mlflow.runs import Runs, is_missing
from coldchain_registry.mlflow.timeouts import transferring
from coldchain_registry.shortages import raise_if_shortage, require_temporary_room
from coldchain_registry.signing.signatures import MLFLOW_DOWNLOAD_NOTE

PAGE_SIZE = 1000
_MODEL_DESCRIPTION = (
    "Frozen, checked and signed by Coldchain. Move its aliases with coldchain promote and coldchain rollback: "
    "one that is moved here delivers nothing, and is set back."
)


@dataclass(frozen=True)
class Version:
    """A registered model version, the same whether it was read from a database or over HTTP."""

    name: str
    number: int
    created_ms: int
    source: str
    run_id: str | None
    tags: Mapping[str, str]

    @property
    def uri(self) -> str:
        return str(ModelUri(self.name, self.number))


def _version(raw: ModelVersion) -> Version:
    return Version(raw.name, int(raw.version), raw.creation_timestamp, raw.source or "", raw.run_id or None, raw.tags)


def _failed_downloads(error: MlflowException) -> Iterator[Exception]:
    """The error of each file. MLflow keeps only their text in the error that it raises."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield from frame.f_locals.get("failed_downloads", {}).values()


@dataclass(frozen=True)
class Model:
    """A registered model. One that does not exist has no aliases and no tags."""

    aliases: Mapping[str, int]
    tags: Mapping[str, str]
    exists: bool = True


class Tracking(Runs):
    """One MLflow: its runs, and its model registry."""

    def names(self) -> list[str]:
        # The client's own search adds a filter against prompts, to which an MLflow 2.17 server answers nothing.
        found = self.pages(self.client._get_registry_client().store.search_registered_models)
        return [model.name for model in found if not model._is_prompt()]

    def model(self, name: str) -> Model:
        with self.translated():
            try:
                model = self.client.get_registered_model(name)
            except MlflowException as error:
                if not is_missing(error):
                    raise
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
        with self.translated():
            try:
                return _version(self.client.get_model_version(uri.name, str(number)))
            except MlflowException as error:
                if not is_missing(error):
                    raise
                raise UsageError(f"Model {uri.name!r} has no version {number}.") from error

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
            return self._location(version)

    def download(self, version: Version, folder: Path) -> None:
        """Copy a version's files to `folder`, without what downloading or loading them adds."""
        folder.mkdir(parents=True)
        empty = f"Cannot export {version.uri}: its files at {version.source} are missing or empty."
        with self.translated():
            try:
                with transferring():
                    copy = mlflow.artifacts.download_artifacts(
                        self._location(version), dst_path=str(folder), tracking_uri=self.uri, registry_uri=self.uri
                    )
            except MlflowException as error:
                for cause in _failed_downloads(error):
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

    def _location(self, version: Version) -> str:
        # MlflowClient's own method first loads the model with all its versions, to see that it is no prompt.
        return str(self.client._get_registry_client().get_model_version_download_uri(version.name, str(version.number)))

    def _write(self, call: Callable[..., None], *arguments: str, if_present: bool = False) -> None:
        """Make a write that can be repeated, and repeat it if it lost a race or its answer."""
        for tries_left in (2, 1, 0):
            with self.translated():
                try:
                    call(*arguments)
                    return
                except MlflowException as error:
                    if if_present and is_missing(error):
                        return
                    # BAD_REQUEST is what the loser of a race to set something first is told.
                    if not tries_left or (error.error_code != "BAD_REQUEST" and tries_left < 2):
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
