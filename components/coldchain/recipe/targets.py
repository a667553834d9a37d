"""Recipe keys that say which variants to write."""

from pydantic import field_validator

from coldchain.recipe.source import Names
from coldchain_registry.errors import suggestion
from coldchain_registry.options import Options

TARGET_NAMES = ("graphdef",)


class TargetOptions(Options):
    targets: Names = ()

    @field_validator("targets")
    @classmethod
    def _known_targets(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in TARGET_NAMES:
                raise ValueError(f"there is no target {name!r}.{suggestion(name, TARGET_NAMES)}")
        return tuple(name for name in TARGET_NAMES if name in names and name != "graphdef")
