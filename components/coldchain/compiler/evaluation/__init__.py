"""Exports on labelled data: run them, then compare what they predict with the labels and with each other."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from coldchain.compiler.checks.differences import FLOAT32_TOLERANCE, largest
from coldchain.compiler.evaluation import bootstrap
from coldchain.compiler.evaluation.labels import read_truth, slice_rows
from coldchain.compiler.evaluation.metrics import DEFAULTS, Metric, find_metric, for_task, implied_kind
from coldchain.compiler.evaluation.plots import plots_of
from coldchain.compiler.evaluation.predictions import Predictions, interpret
from coldchain.compiler.evaluation.running import Run, run_model
from coldchain.config.evaluation import EvaluationJob, Measured, Subject
from coldchain.config.job import Machine
from coldchain.runtimes.arrays import Array
from coldchain_registry.errors import CheckFailed, MissingExtra, UsageError
from coldchain_registry.promotion.evaluation.figures import EvaluatedModel, Evaluation, Figure, Slice

log = logging.getLogger(__name__)


def measure(job: EvaluationJob, machine: Machine) -> Measured:
    options = job.options
    metrics = {name: find_metric(name, function) for name, function in job.metrics.items()}
    run = run_model(job.candidate, job.data, options, machine)
    truth = read_truth(run, options, implied_kind(metrics.values()))
    slices = [(column, slice_rows(run, column)) for column in options.slices]
    models = [interpret(run, truth, options)]
    described = [_described(job.candidate, run, models[0])]
    metrics = metrics or {name: find_metric(name) for name in DEFAULTS[truth.task] if _can_compute(name, models[0])}
    metrics = {name: for_task(name, metric, truth, models[0]) for name, metric in metrics.items()}
    numbers, problem = run.numbers, None
    del run  # its labels are still text
    if job.baseline:
        try:
            run = run_model(job.baseline, job.data, options, machine, with_labels=False)
            if not np.array_equal(run.numbers, numbers):
                raise UsageError(f"The two models take different rows of {job.data.name} for its data.")
            baseline = interpret(run, truth, options)
        except (CheckFailed, UsageError) as error:
            if not job.baseline_may_fail or isinstance(error, MissingExtra):
                raise
            problem = str(error)
        else:
            models.append(baseline)
            described.append(_described(job.baseline, run, baseline))
    log.info("Computing %s", ", ".join(metrics))
    overall, *parts = _slices(metrics, models, slices, options.min_slice_rows)
    evaluation = Evaluation(
        data=options.data,
        data_digest=job.data_digest,
        label=options.label,
        task=truth.task,
        threshold=options.threshold if truth.task == "binary" else None,
        candidate=described[0],
        baseline=described[1] if described[1:] else None,
        baseline_problem=problem,
        functions={name: metric.digest for name, metric in metrics.items() if metric.digest},
        overall=overall,
        slices=parts,
    )
    return Measured(evaluation=evaluation, plots=[plots_of(model, truth) for model in models] if job.plots else [])


def _can_compute(name: str, model: Predictions) -> bool:
    return model.scores is not None or not find_metric(name).needs_scores


def _described(subject: Subject, run: Run, model: Predictions) -> EvaluatedModel:
    return EvaluatedModel(
        uri=subject.uri, bundle=subject.digest, variant=subject.variant, output=run.output, logits=model.logits
    )


def _slices(
    metrics: Mapping[str, Metric], models: list[Predictions], slices: list[tuple[str, dict[str, Array]]], fewest: int
) -> Iterator[Slice]:
    """All rows, then each slice."""
    changed = _changed(*models) if models[1:] else None
    total = len(models[0].labels)
    groups: list[tuple[str | None, str | None, Array | slice]] = [(None, None, slice(None))]
    groups += [(column, value, rows) for column, values in slices for value, rows in values.items()]
    for column, value, rows in groups:
        parts = [model.take(rows) for model in models]
        count = len(parts[0].labels)
        too_small = column is not None and count < fewest
        resamples = bootstrap.resamples_for(total) if parts[1:] and not too_small else 0
        yield Slice(
            column=column,
            value=value,
            rows=count,
            too_small=too_small,
            changed=None if changed is None else int(changed[rows].sum()),
            resamples=resamples,
            metrics={} if too_small else _figures(metrics, parts, resamples),
        )


def _changed(candidate: Predictions, baseline: Predictions) -> Array:
    """Which predictions differ. Numbers do if they are further apart than two correct exports may be."""
    if candidate.classes:
        return np.asarray(candidate.predicted != baseline.predicted)
    moved = np.abs(candidate.predicted - baseline.predicted)
    return np.asarray(moved > FLOAT32_TOLERANCE * largest(baseline.predicted))


def _figures(metrics: Mapping[str, Metric], models: list[Predictions], resamples: int) -> dict[str, Figure]:
    values = {name: [metric.value(model) for model in models] for name, metric in metrics.items()}
    if not models[1:]:
        return {name: Figure(value=value) for name, (value,) in values.items()}
    defined = {name: metric for name, metric in metrics.items() if None not in values[name]}
    intervals = bootstrap.intervals(defined, models[0], models[1], resamples)
    return {
        name: Figure(
            value=ours,
            baseline=theirs,
            difference=None if ours is None or theirs is None else ours - theirs,
            interval=intervals.get(name),
        )
        for name, (ours, theirs) in values.items()
    }
