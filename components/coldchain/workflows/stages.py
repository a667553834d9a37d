"""The stages of an export, in order. `pipeline` runs them in one folder, and Airflow as one task each."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stage:
    step: Literal["pull", "build", "publish"]
    """The function of `pipeline` and of `handover` that runs it. `build` starts a child that holds no secrets."""
    reads_source: bool = False
    only_for_variants: bool = False
    """Whether it has nothing to do unless the recipe names a target or a precision."""
    signs: bool = False


STAGES = {
    "pull": Stage("pull"),
    "freeze": Stage("build", reads_source=True),
    "convert": Stage("build", only_for_variants=True),
    "check": Stage("build"),
    "publish": Stage("publish", signs=True),
}
BUILD_STAGES = tuple(name for name, stage in STAGES.items() if stage.step == "build")
