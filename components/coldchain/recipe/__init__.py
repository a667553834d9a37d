"""The build recipe: everything that decides what a bundle is."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from coldchain.recipe.checking import CheckOptions
from coldchain.recipe.source import SourceOptions
from coldchain.recipe.targets import TargetOptions
from coldchain_registry.digests import path_digest
from coldchain_registry.errors import UsageError

# A flag that may be repeated is singular, and its key is plural. Either spelling is accepted as a key.
_FLAG_KEYS = {flag: f"{flag}s" for flag in ("tag", "input", "output", "pin", "target", "tolerance")}


class Recipe(TargetOptions, CheckOptions, SourceOptions):
    """How to build a model. Each field is a flag of `coldchain freeze` and a key under `[models.NAME]`."""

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
