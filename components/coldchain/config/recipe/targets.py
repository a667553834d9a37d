"""Recipe keys that say which variants to write, and how to time them."""

from typing import Annotated

from pydantic import Field, field_validator

from coldchain.config.recipe.source import Names
from coldchain.config.targets import PRECISIONS, TARGETS
from coldchain_registry.errors import suggestion
from coldchain_registry.options import Options

AUTO = "auto"
FASTEST = "fastest"
_OTHER_SPELLINGS = {"tflite": "litert", "tf.js": "tfjs", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_METRICS = ("accuracy", "roc_auc", "mae")
_OTHER_METRICS = {"auc": "roc_auc", "mean_absolute_error": "mae"}


class TargetOptions(Options):
    targets: Names = ()
    precisions: Names = ()
    accuracy_budget: Annotated[float, Field(gt=0, lt=1)] = 0.05
    label: Annotated[str, Field(min_length=1)] | None = None
    label_output: str | None = None
    metric: str | None = None
    search_seconds: Annotated[float, Field(gt=0, le=86400)] = 600
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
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
        return tuple(name for name in _chosen(names, (*PRECISIONS, AUTO), "precision") if name != "float32")

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, name: str | None) -> str | None:
        if name is None:
            return None
        typed = name.strip().lower().replace("-", "_")
        if (spelt := _OTHER_METRICS.get(typed, typed)) not in _METRICS:
            raise ValueError(f"the accuracy budget can be in {', '.join(_METRICS)}, and not in {name!r}.")
        return spelt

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
        if set(self.targets) <= {"graphdef"} and AUTO in self.precisions:
            return tuple(name for name in TARGETS if self.wanted_precisions(name))
        auto = AUTO in self.targets
        return tuple(name for name in tuple(TARGETS)[1:] if name in self.targets or (auto and TARGETS[name].in_auto))

    def wanted_precisions(self, target: str) -> tuple[str, ...]:
        """The lower precisions to try in a target. `auto` leaves out float16, which is never the best at anything."""
        auto = AUTO in self.precisions
        return tuple(
            name for name in TARGETS[target].precisions if name in self.precisions or (auto and name != "float16")
        )

    def tunes(self) -> bool:
        """Whether the recipe asks for speed, so that it is worth looking for the best way to run each variant."""
        return AUTO in (*self.targets, *self.precisions)


def _spelt(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    return _OTHER_SPELLINGS.get(name, name)


def _chosen(given: tuple[str, ...], known: tuple[str, ...], kind: str) -> tuple[str, ...]:
    """The names in a fixed order."""
    names = [_spelt(part) for item in given for part in item.split(",")]
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} {name!r}.{suggestion(name, known)}")
    return tuple(name for name in known if name in names)
