"""An evaluation as it travels to the builder, and what comes back."""

from pathlib import Path

from coldchain_registry.bundle import Record
from coldchain_registry.promotion.evaluation.figures import Evaluation
from coldchain_registry.promotion.evaluation.options import EvaluationOptions

Points = list[tuple[float, float]]


class Subject(Record):
    """A verified bundle, and the variant of it to run."""

    uri: str
    folder: Path
    digest: str | None
    variant: str


class EvaluationJob(Record):
    options: EvaluationOptions
    data: Path
    """A copy that nobody else writes to."""
    data_digest: str
    metrics: dict[str, str | None]
    """Each metric's name, and FILE.py:FUNCTION if it is the user's. With none, the task's usual ones."""
    candidate: Subject
    baseline: Subject | None = None
    baseline_may_fail: bool = False
    """A holder that cannot be run must remain replaceable."""
    plots: bool = False


class Plots(Record):
    """What a page draws for one model. None of it grows with the number of rows."""

    classes: list[str] = []
    confusion: list[list[int]] = []
    """A row for each true class, and a column for each predicted one."""
    roc: Points = []
    calibration: Points = []
    """The mean probability of some rows, and the share of them for which it came true."""
    scatter: Points = []
    """Label and prediction, for a sample of the rows."""


class Measured(Record):
    evaluation: Evaluation
    plots: list[Plots] = []
    """The candidate's, then the baseline's."""
