"""The figures of an evaluation, as a log entry signs them."""

from coldchain_registry.bundle import Record
from coldchain_registry.promotion.evaluation.options import Task


class Figure(Record):
    """One metric on some rows. A value is None where the metric is not defined, as ROC AUC is not on one class."""

    value: float | None
    baseline: float | None = None
    difference: float | None = None
    """The candidate's value less the baseline's."""
    interval: tuple[float, float] | None = None
    """The 95% paired bootstrap interval of the difference."""

    def describe_difference(self) -> str:
        interval = " (95% interval {:+.3g} to {:+.3g})".format(*self.interval) if self.interval else ""
        return "" if self.difference is None else f"{self.difference:+.3g}{interval}"


class Slice(Record):
    """The rows in which `column` has `value`, or with neither all rows."""

    column: str | None = None
    value: str | None = None
    rows: int
    too_small: bool = False
    """It has too few rows to judge, so it has no metrics."""
    changed: int | None = None
    """For how many rows the two models predict differently."""
    resamples: int = 0
    metrics: dict[str, Figure] = {}

    @property
    def name(self) -> str:
        value = self.value or "(empty)"
        return "all rows" if self.column is None else f"{self.column}={value if value.isprintable() else repr(value)}"


class EvaluatedModel(Record):
    uri: str
    bundle: str | None
    """The bundle's digest, if it is signed."""
    variant: str
    output: str
    logits: bool = False
    """Whether the output was taken for logits, and turned into probabilities."""


class Evaluation(Record):
    """A candidate on labelled data, beside a baseline if there is one. In a gate, the baseline is the holder."""

    data: str
    data_digest: str
    label: str
    task: Task
    threshold: float | None = None
    candidate: EvaluatedModel
    baseline: EvaluatedModel | None = None
    baseline_problem: str | None = None
    """Why the baseline could not be run."""
    functions: dict[str, str] = {}
    """For each metric of the user's, the digest of its file."""
    overall: Slice
    slices: list[Slice] = []

    @property
    def judged(self) -> list[Slice]:
        return [self.overall, *(item for item in self.slices if not item.too_small)]

    @property
    def too_small(self) -> list[Slice]:
        return [item for item in self.slices if item.too_small]

    def reach(self, metric: str) -> float:
        """How far from zero an axis must go to show a metric's differences on every slice, or else its values."""
        figures = [item.metrics[metric] for item in self.judged]
        if self.baseline is None:
            return max(abs(figure.value or 0) for figure in figures) or 1
        return max(abs(end or 0) for figure in figures for end in (figure.difference, *(figure.interval or ()))) or 1

    def table(self) -> list[list[str]]:
        """The figures as rows of text, under a row of headings."""
        table = [["slice", "rows", "metric", "candidate", "baseline", "difference", "changed"]]
        for item in self.judged:
            for place, (name, figure) in enumerate(item.metrics.items()):
                about = ["", "", ""] if place else [item.name, f"{item.rows:,}", f"{item.changed or 0:,}"]
                values = ["undefined" if value is None else f"{value:.4g}" for value in (figure.value, figure.baseline)]
                table.append([*about[:2], name, *values, figure.describe_difference(), about[2]])
        return table if self.baseline else [row[:4] for row in table]
