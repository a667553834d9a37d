"""The build recipe: everything that decides what a bundle is."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from coldchain.config.recipe.checking import CheckOptions
from coldchain.config.recipe.grafting import Function, GraftOptions
from coldchain.config.recipe.source import SourceOptions
from coldchain.config.recipe.targets import TargetOptions
from coldchain.isolation.interpreters import starting_at
from coldchain_registry.bundle.digests import path_digest
from coldchain_registry.errors import UsageError
from coldchain_registry.options import InvalidOptions

# A flag that may be repeated is singular, and its key is plural. Either spelling is accepted as a key.
_REPEATED = (
    *("tag", "input", "output", "pin", "target", "precision", "tolerance"),
    *(f"{side}_{part}" for side in ("graft", "pre_graft") for part in ("input", "param")),
)
_FLAG_KEYS = {flag: f"{flag}s" for flag in _REPEATED}


class Recipe(TargetOptions, CheckOptions, GraftOptions, SourceOptions):
    """How to build a model. Each field is a flag of `coldchain freeze` and a key under `[models.NAME]`."""

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise InvalidOptions.like(error) from None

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

    def files(self) -> dict[str, Path]:
        """The user's files that the build reads, by role."""
        paths = {role: value.file if isinstance(value, Function) else value for role, value in self}
        return {role: path for role, path in paths.items() if isinstance(path, Path)}

    def with_files(self, files: dict[str, Path]) -> Self:
        """The same recipe, reading its files from other places."""
        functions = {
            role: Function(file=files[role], name=value.name)
            for role, value in self
            if role in files and isinstance(value, Function)
        }
        return self.model_copy(update=files | functions)

    def starting_at(self, folder: Path) -> Self:
        """The same recipe, with its relative paths taken from `folder`."""
        moved = self.with_files({role: folder / path.expanduser() for role, path in self.files().items()})
        return moved.model_copy(update={"source_env": starting_at(folder, self.source_env)} if self.source_env else {})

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
        self.require_whole_grafts()
        keys = self._given()
        for role, path in self.files().items():
            function = {"name": keys[role]["name"]} if isinstance(keys[role], dict) else {}
            keys[role] = function | {"sha256": path_digest(path)}
        return keys

    def as_flags(self) -> list[str]:
        """The command-line flags that give this recipe."""
        flags = []
        for key, value in self._given().items():
            repeated = key in _FLAG_KEYS.values()
            flag = f"--{key.removesuffix('s') if repeated else key}".replace("_", "-")
            if isinstance(value, bool):
                flags.append(flag if value else f"--no-{flag[2:]}")
            elif repeated and isinstance(value, dict):
                text = json.dumps if key.endswith("params") else str
                flags += [f"{flag}={name}={text(item)}" for name, item in value.items()]
            elif repeated:
                flags += [f"{flag}={item}" for item in value]
            else:
                flags.append(f"{flag}={','.join(map(str, value)) if isinstance(value, list) else getattr(self, key)}")
        return flags

    def _given(self) -> dict[str, Any]:
        # Naming graphdef changes no bundle. It only turns leaving graphdef out into a refusal.
        usual = self.model_copy(update={"targets": tuple(name for name in self.targets if name != "graphdef")})
        return usual.model_dump(mode="json", exclude_defaults=True, include=set(Recipe.model_fields))
