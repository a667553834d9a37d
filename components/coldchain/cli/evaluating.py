"""`evaluate`, as a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.promoting import one_line
from coldchain.cli.summaries import rows

if TYPE_CHECKING:
    from coldchain_registry.promotion.evaluation.figures import EvaluatedModel, Evaluation


@command("coldchain evaluate models:/churn-frozen/2 models:/churn-frozen@production --data holdout.csv --label churned")
def evaluate(
    model: Annotated[str, Argument(metavar="URI", help="The candidate: an export, or a bundle's folder.")],
    data: Annotated[str, Option(metavar="FILE", help="Labelled .csv, .tsv or .npz, local or s3://.")],
    label: Annotated[str, Option(metavar="NAME", help="The column or array that holds the labels.")],
    config: Path | None,
    baseline: Annotated[str | None, Argument(metavar="[URI]", help="The baseline to compare it with.")] = None,
    metrics: Annotated[
        list[str] | None,
        Option("--metric", metavar="NAME", help="Or FILE.py:FUNCTION. Repeatable.", show_default="the task's usual"),
    ] = None,
    slices: Annotated[
        list[str] | None, Option("--slice", metavar="COLUMN", help="Also measure on each value of this. Repeatable.")
    ] = None,
    features: Annotated[
        list[str] | None, Option("--feature", metavar="COLUMN", help="The next column of the only input. Repeatable.")
    ] = None,
    variant: Annotated[str | None, Option(metavar="NAME", help="Such as onnx.", show_default="the served one")] = None,
    output: Annotated[
        str | None, Option(metavar="NAME", help="The model's output to judge, if it has several.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="KIND", help="binary, multiclass or regression.", show_default="inferred")
    ] = None,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="LABEL", help="The class of the model's next score. Repeatable.")
    ] = None,
    threshold: Annotated[float, Option(help="Above this probability, a binary model predicts the second class.")] = 0.5,
    min_slice_rows: Annotated[int, Option(metavar="N", help="A slice with fewer rows is not judged.")] = 30,
    page: Annotated[Path | None, Option("-o", "--page", metavar="FILE.html", help="Write a page with plots.")] = None,
    allow_unsigned: Annotated[bool, Option("--allow-unsigned", help="Accept a folder that `freeze` wrote.")] = False,
) -> Outcome:
    """Measure an export on labelled data, alone or beside another."""
    if output and output.lower().endswith(".html"):
        raise coldchain.UsageError(f"--output names an output of the model. To write a page, pass -o {output}.")
    result = coldchain.evaluate(
        model,
        baseline,
        data=data,
        label=label,
        metrics=metrics or (),
        slices=slices or (),
        features=features or (),
        variant=variant,
        output=output,
        task=task,
        classes=classes or (),
        threshold=threshold,
        min_slice_rows=min_slice_rows,
        page=page,
        allow_unsigned=allow_unsigned,
        config=config,
    )
    return Outcome(
        result, "\n\n".join([_summary(result), evaluation_table(result), *([f"Wrote {page}"] if page else [])])
    )


def _summary(result: "Evaluation") -> str:
    overall = result.overall
    pairs: list[tuple[str, object]] = [("candidate", _model(result.candidate))]
    pairs += [("baseline", _model(result.baseline))] if result.baseline else []
    pairs += [("task", result.task), ("SHA-256", result.data_digest)]
    if overall.changed is not None:
        pairs.append(("changed", f"{overall.changed:,} of {overall.rows:,} predictions"))
    return rows(f"Evaluated on {overall.rows:,} rows of {result.data}", pairs)


def _model(model: "EvaluatedModel") -> str:
    return f"{model.uri}, {model.variant}, output {model.output}{' taken as logits' * model.logits}"


def evaluation_table(result: "Evaluation") -> str:
    table = [[one_line(cell) for cell in row] for row in result.table()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    small = [f"{one_line(item.name)} ({item.rows:,})" for item in result.too_small]
    return "\n".join([*lines, *(["", f"Too few rows to judge: {', '.join(small)}"] if small else [])])
