"""What an evaluation measures, and the `evaluation` table of an alias's policy."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, PositiveInt, model_validator

from coldchain_registry.options import Options
from coldchain_registry.promotion.bounds import MetricBounds

Task = Literal["binary", "multiclass", "regression"]


def _as_texts(value: Any) -> Any:
    """One name may stand for a list of one, and a class may be typed as a number."""
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, int | float) else item for item in items]


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError(f"{max(names, key=names.count)!r} is given twice")
    return names


def valid_function(text: str) -> str:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f"{text!r} is not FILE.py:FUNCTION")
    return text


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_as_texts), AfterValidator(_distinct)]


class EvaluationOptions(Options):
    """The labelled file, and how to read it and a model's answers."""

    data: Text
    """A file, or `s3://bucket/key`."""
    label: Text
    slices: Names = ()
    features: Names = ()
    """The columns of a model's only input, in order, where their names do not tell."""
    variant: Text | None = None
    output: Text | None = None
    task: Task | None = None
    classes: Names = ()
    """The labels, in the order of the model's scores."""
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """In a binary task, the probability above which the second class is predicted."""
    min_slice_rows: PositiveInt = 30

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.label in self.features:
            raise ValueError(f"the label {self.label!r} cannot also be a feature")
        if len(self.classes) == 1 or (self.classes and self.task == "regression"):
            raise ValueError("classes names two or more, and is not for regression")
        return self


class EvaluationBounds(MetricBounds):
    function: Annotated[str, AfterValidator(valid_function)] | None = None
    """The user's own metric, as FILE.py:FUNCTION."""
    slice_min: FiniteFloat | None = None
    """On a slice, in place of `min`."""
    slice_max: FiniteFloat | None = None

    def on_slices(self) -> MetricBounds:
        given = {"min": self.slice_min, "max": self.slice_max}
        return self.model_copy(update={key: bound for key, bound in given.items() if bound is not None})


class EvaluationPolicy(EvaluationOptions):
    metrics: Annotated[dict[Text, EvaluationBounds], Field(min_length=1)]
