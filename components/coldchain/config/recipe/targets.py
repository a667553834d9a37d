"""Recipe keys that say which variants to write, and how to time them."""

from typing import Annotated

from pydantic import Field, field_validator

from coldchain.config.recipe.source import Names
from coldchain.config.targets import PRECISIONS, TARGETS
from coldchain_registry.errors import suggestion
from coldchain_registry.options import Options

AUTO = "auto"
FASTEST = "fastest"
_OTHER_SPELLINGS = {"tflite": "litert", "tf.js": "tfjs", "fp32": "float32", "fp16": "float16"}


class TargetOptions(Options):
    targets: Names = ()
    precisions: Names = ()
    accuracy_budget: Annotated[float, Field(gt=0, lt=1)] = 0.05
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 1
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    litert_tf_ops: bool = False
    split: bool = False
    serve: str | None = None

    @field_validator("targets")
    @classmethod
    def _known_targets(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return _chosen(names, (*TARGETS, AUTO), "target")

    @field_validator("precisions")
    @classmethod
    def _known_precisions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return _chosen(names, PRECISIONS, "precision")

    @field_validator("serve")
    @classmethod
    def _known_variant(cls, name: str | None) -> str | None:
        if name is None:
            return None
        known = [FASTEST] + [
            variant
            for key, target in TARGETS.items()
            if target.runs_in_python
            for variant in (key, *(f"{key}-{precision}" for precision in target.precisions))
        ]
        if (spelt := _spelt(name)) not in known:
            raise ValueError(f"MLflow can serve no variant {name!r}.{suggestion(spelt, known)}")
        return spelt

    def wanted_targets(self) -> tuple[str, ...]:
        """Every target to try besides graphdef. Those that are not in `targets` by name may be skipped."""
        auto = AUTO in self.targets
        return tuple(name for name in tuple(TARGETS)[1:] if name in self.targets or (auto and TARGETS[name].in_auto))


def _spelt(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    return _OTHER_SPELLINGS.get(name, name)


def _chosen(given: tuple[str, ...], known: tuple[str, ...], kind: str) -> tuple[str, ...]:
    """The names in a fixed order, less the first known one, which is always written."""
    names = [_spelt(part) for item in given for part in item.split(",")]
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} {name!r}.{suggestion(name, known)}")
    return tuple(name for name in known[1:] if name in names)
