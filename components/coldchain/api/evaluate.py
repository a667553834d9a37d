"""`evaluate`: how good is an export on labelled data, and how does it compare with another?"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from coldchain.api.pull import pull
from coldchain.api.verify import verify
from coldchain.config.evaluation import Subject
from coldchain.config.settings import Config, Settings, load_settings
from coldchain.pages import require_writable
from coldchain.pages.evaluation import write_evaluation
from coldchain.workflows.evaluate import measure
from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.promotion.evaluation.figures import Evaluation
from coldchain_registry.promotion.evaluation.options import EvaluationOptions, valid_function
from coldchain_registry.promotion.policy import served_variant


def evaluate(
    model: str | Path,
    baseline: str | Path | None = None,
    *,
    data: str | Path,
    label: str,
    metrics: Sequence[str] = (),
    slices: Sequence[str] = (),
    features: Sequence[str] = (),
    variant: str | None = None,
    output: str | None = None,
    task: str | None = None,
    classes: Sequence[str | int] = (),
    threshold: float = 0.5,
    min_slice_rows: int = 30,
    page: str | Path | None = None,
    allow_unsigned: bool = False,
    config: Config = None,
) -> Evaluation:
    """Verify `model`, run it on the labelled file `data`, and return its metrics, beside those of any `baseline`.

    Each is an export's `models:/` URI or a bundle's folder. `data` is a `.csv`, `.tsv` or `.npz` file, local or in S3.
    A metric is a name such as `accuracy`, or `FILE.py:FUNCTION`, or `NAME=FILE.py:FUNCTION`. `page` is an HTML file to
    write, with plots. The other arguments are the keys of a policy's `evaluation` table.
    Raises `CheckFailed` if a model does not answer a row.
    """
    options = EvaluationOptions.of(
        data=str(data),
        label=label,
        slices=slices,
        features=features,
        variant=variant,
        output=output,
        task=task,
        classes=classes,
        threshold=threshold,
        min_slice_rows=min_slice_rows,
    )
    settings, wanted = load_settings(config), _metrics([metrics] if isinstance(metrics, str) else metrics)
    file = None if page is None else require_writable(page)
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        ours = _verified(model, Path(scratch, "candidate"), variant, allow_unsigned, settings)
        theirs = _verified(baseline, Path(scratch, "baseline"), variant, allow_unsigned, settings) if baseline else None
        measured = measure(settings, options, wanted, ours, theirs, folder=Path.cwd(), plots=file is not None)
    if file:
        write_evaluation(measured, file)
    return measured.evaluation


def _metrics(texts: Sequence[str]) -> dict[str, str | None]:
    metrics: dict[str, str | None] = {}
    for text in map(str.strip, texts):
        name, named, function = text.partition("=")
        try:
            own = valid_function(function if named else text) if named or ":" in text else None
        except ValueError as error:
            raise UsageError(f"{error}.") from error
        name = name if named else text.rpartition(":")[2]
        if metrics.setdefault(name, own) != own:
            raise UsageError(f"Two metrics are called {name!r}. Name one, as in NAME=FILE.py:FUNCTION.")
    return metrics


def _verified(
    model: str | Path, scratch: Path, variant: str | None, allow_unsigned: bool, settings: Settings
) -> Subject:
    if str(model).startswith("models:"):
        bundle = pull(str(model), scratch, config=settings)
    else:
        bundle = verify(Path(model).expanduser(), allow_unsigned=allow_unsigned, config=settings)
    variants, variant = bundle.manifest.variants, variant or served_variant(bundle.manifest)
    if variant not in variants:
        raise UsageError(f"{model} has no variant {variant!r}.{suggestion(variant, variants)}")
    return Subject(uri=str(model), folder=bundle.folder.absolute(), digest=bundle.digest, variant=variant)
