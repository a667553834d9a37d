"""The build recipe: everything that decides what a bundle is."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from coldchain_registry.digests import path_digest
from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.options import Options

TARGET_NAMES = ("graphdef",)

# A flag that may be repeated is singular, and its key is plural. Either spelling is accepted as a key.
_FLAG_KEYS = {"tag": "tags", "input": "inputs", "output": "outputs", "pin": "pins", "target": "targets"}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _pairs(value: Any, info: ValidationInfo) -> Any:
    """Read `["NAME=TENSOR", "TENSOR"]` and `["TENSOR=VALUE"]`, as on the command line, or a table of the same."""
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else str(item).lower() for key, item in value.items()}
    if not isinstance(items := _listed(value), list | tuple):
        return value
    pairs: dict[str, str] = {}
    for item in map(str, items):
        key, equals, rest = (part.strip() for part in item.partition("="))
        if not equals and info.field_name != "pins":
            key, rest = key.removesuffix(":0").replace(":", "_"), key
        if not key or not rest:
            raise ValueError(f"{item!r} is not {'TENSOR=VALUE' if info.field_name == 'pins' else '[NAME=]TENSOR'}")
        if key in pairs:
            raise ValueError(f"{key!r} is given twice")
        pairs[key] = rest
    return pairs


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]


class Recipe(Options):
    """How to build a model. Each field is a flag of `coldchain freeze` and a key under `[models.NAME]`."""

    signature: str | None = None
    tags: Names = ()
    inputs: Pairs = {}
    outputs: Pairs = {}
    pins: Pairs = {}
    samples: Path | None = None
    custom_objects: Path | None = None
    trust_source: bool = False
    explicit_state: bool = False
    targets: Names = ()
    optimize: bool = True

    @model_validator(mode="before")
    @classmethod
    def _flag_spellings(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        named: dict[str, Any] = {}
        for key, value in keys.items():
            name = key.replace("-", "_")
            name = _FLAG_KEYS.get(name, name)
            if name == "no_optimize" and isinstance(value, bool):
                name, value = "optimize", not value
            if name in named:
                raise ValueError(f"{name} is given twice, once as {key}")
            named[name] = value
        return named

    @field_validator("targets")
    @classmethod
    def _known_targets(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in TARGET_NAMES:
                raise ValueError(f"there is no target {name!r}.{suggestion(name, TARGET_NAMES)}")
        return tuple(name for name in TARGET_NAMES if name in names and name != "graphdef")

    def files(self) -> dict[str, Path]:
        """The user's files that the build reads, by role."""
        return {role: path for role, path in self if isinstance(path, Path)}

    def with_files(self, files: dict[str, Path]) -> Self:
        """The same recipe, reading its files from other places."""
        return self.model_copy(update=files)

    def overridden_by(self, other: "Recipe | None") -> "Recipe":
        """This recipe's build keys, with those that were set in `other` taking their place."""
        given = {key: getattr(other, key) for key in other.model_fields_set} if other else {}
        return Recipe(**{key: given.get(key, getattr(self, key)) for key in Recipe.model_fields})

    def require_files(self) -> None:
        for role, path in self.files().items():
            if not path.exists():
                raise UsageError(f"The {role.replace('_', ' ')} file {path} does not exist.")

    def record(self) -> dict[str, Any]:
        """The recipe as a manifest and an export key hold it: what is not the default, with files as digests."""
        self.require_files()
        digests = {role: {"sha256": path_digest(path)} for role, path in self.files().items()}
        return self.model_dump(mode="json", exclude_defaults=True, include=set(Recipe.model_fields)) | digests
