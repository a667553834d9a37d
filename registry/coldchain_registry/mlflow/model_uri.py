"""MLflow's addresses: those of registered versions, those of models that are only logged, and a server's."""

import re
from dataclasses import dataclass
from typing import Self

from coldchain_registry.errors import UsageError

EXPORT_SUFFIX = "-frozen"
STAGES = ("Production", "Staging", "Archived", "None")
MAX_NAME_LENGTH = 256 - len(EXPORT_SUFFIX)
_FORM = re.compile(
    r"models:/(?P<name>[^/]+?)"
    rf"(?:[/@](?i:latest)|/(?P<version>[0-9]{{1,9}})|/(?P<stage>(?i:{'|'.join(STAGES)}))|@(?P<alias>[\w-]+))/?"
)
_LOGGED_FORM = re.compile(r"models:/(?P<model_id>m-[0-9a-f]+)/*|runs:/(?P<run_id>[\w-]+)(?:/+(?P<path>.*?))?/*")


def without_login(address: str) -> str:
    return re.sub(r"//[^/]*@", "//", address)


@dataclass(frozen=True)
class ModelUri:
    """With no version, alias or stage, it is the newest version."""

    name: str
    version: int | None = None
    alias: str | None = None
    stage: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _FORM.fullmatch(text.strip())
        if not match:
            raise UsageError(f"{text!r} is not a model URI. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
        version, stage = match["version"], match["stage"]
        return cls(match["name"], int(version) if version else None, match["alias"], stage and stage.capitalize())

    def __str__(self) -> str:
        if self.alias:
            return f"models:/{self.name}@{self.alias}"
        return f"models:/{self.name}/{self.stage or ('latest' if self.version is None else self.version)}"


@dataclass(frozen=True)
class LoggedUri:
    """A model that need not be registered: `models:/m-ID`, or `runs:/ID/PATH`."""

    model_id: str | None = None
    run_id: str | None = None
    path: str = ""

    def __str__(self) -> str:
        return f"models:/{self.model_id}" if self.model_id else f"runs:/{self.run_id}/{self.path}".rstrip("/")


SourceUri = ModelUri | LoggedUri


def is_in_mlflow(text: str) -> bool:
    """Whether a source is meant as one of MLflow's URIs, and not as a path or a URL."""
    return text.lstrip().startswith(("models:", "runs:"))


def parse_source(text: str) -> SourceUri:
    if (match := _LOGGED_FORM.fullmatch(text.strip())) and ".." not in (match["path"] or "").split("/"):
        return LoggedUri(match["model_id"], match["run_id"], match["path"] or "")
    if _FORM.fullmatch(text.strip()):
        return ModelUri.parse(text)
    raise UsageError(
        f"{text!r} is not a model URI. Write models:/NAME/VERSION, models:/NAME@ALIAS, models:/NAME/STAGE, "
        f"models:/m-ID or runs:/ID/PATH.\n  The stages are {', '.join(STAGES)}."
    )


def export_name(uri: SourceUri, name: str | None) -> str:
    """The NAME of the model `NAME-frozen` that the exports of `uri` are versions of."""
    if name is None:
        if isinstance(uri, LoggedUri):
            raise UsageError(f"{uri} has no name in the registry. Pass --name NAME to export it as NAME-frozen.")
        return uri.name
    if isinstance(uri, ModelUri) and name == uri.name:
        return name
    if not re.fullmatch(rf"[^/:@]{{1,{MAX_NAME_LENGTH}}}", name) or name != name.strip() or not name.isprintable():
        raise UsageError(
            f"{name[:80]!r} cannot be a model's name. Use 1 to {MAX_NAME_LENGTH} characters, with no /, : or @, "
            "and no space at either end."
        )
    return name
