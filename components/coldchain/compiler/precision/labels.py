"""The samples' labels, and the task's own metric of an output that predicts them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.probes.samples import labelled_batches
from coldchain.compiler.evaluation.labels import Truth, read_truth
from coldchain.compiler.evaluation.metrics import find_metric, for_task
from coldchain.compiler.evaluation.predictions import interpret
from coldchain.compiler.evaluation.running import Run
from coldchain.compiler.precision.samples import BySample, sample_probes, samples_in
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Array
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import CheckFailed, UsageError, suggestion
from coldchain_registry.promotion.evaluation.options import EvaluationOptions


@dataclass(frozen=True)
class Labels:
    metric: str
    run: Run
    """The source's answers to all the samples."""
    truth: Truth
    options: EvaluationOptions
    rows: dict[str, Array]
    """Each sample's rows of those."""

    def value(self, outputs: BySample) -> float | None:
        """The metric on these samples, or None where it is not defined."""
        rows = np.concatenate([self.rows[key] for key in outputs])
        answers = np.concatenate(
            [item[self.run.output].reshape(len(self.rows[key]), -1) for key, item in outputs.items()]
        )
        run = replace(self.run, numbers=self.run.numbers[rows], answers=answers)
        predictions = interpret(run, replace(self.truth, labels=self.truth.labels[rows]), self.options)
        return find_metric(self.metric).value(predictions)


def read_labels(recipe: Recipe, reference: Path, contract: Contract) -> Labels:
    assert recipe.samples and recipe.label
    output, file = _labelled_output(recipe, contract), recipe.samples.name
    blocks = [replace(block, inputs={}) for block in labelled_batches(recipe.samples, contract.inputs, recipe.label)]
    rows, answers, start = dict[str, Array](), [], 0
    for block, probe in zip(blocks, sample_probes(reference, contract), strict=True):
        count, value = len(block.numbers), probe.outputs[output]
        if (count > 1 and value.shape[:1] != (count,)) or sum(n > 1 for n in value.shape[count > 1 :]) > 1:
            raise UsageError(
                f'Output "{output}" has the shape {list(value.shape)} for {count} samples. '
                "With --label it needs one value for each, or one score for each class."
            )
        answers.append(value.reshape(count, -1))
        for sample in samples_in(probe, contract):
            rows.setdefault(sample.key, np.arange(start, start + count)[sample.rows or slice(None)])
        start += count
    numbers, texts = np.concatenate([item.numbers for item in blocks]), [item.others[recipe.label] for item in blocks]
    run = Run("the source", file, blocks[0].delimiter, output, numbers, np.concatenate(answers), texts, {})
    options = EvaluationOptions(data=file, label=recipe.label)
    try:
        truth = read_truth(run, options, find_metric(recipe.metric).regression if recipe.metric else None)
        predictions = interpret(run, truth, options)
    except (UsageError, CheckFailed) as error:
        advice = (
            "Labels are the numbers of classes in the order of the scores, or with --metric mae the values to predict."
        )
        raise UsageError(f"{str(error).splitlines()[0]}\n  {advice}") from error
    name = recipe.metric or ("mae" if truth.task == "regression" else "accuracy")
    if for_task(name, find_metric(name), truth, predictions).value(predictions) is None:
        raise UsageError(f"The metric {name} is not defined for {file}, whose labels are all alike.")
    return Labels(name, run, truth, options, rows)


def _labelled_output(recipe: Recipe, contract: Contract) -> str:
    wanted = recipe.label_output
    if contract.state:
        raise UsageError("The model carries state from call to call, so labels cannot judge it row by row.")
    if wanted is None and len(contract.outputs) > 1:
        raise UsageError(f"The model has the outputs {', '.join(contract.outputs)}. Name one with --label-output.")
    if wanted is not None and wanted not in contract.outputs:
        raise UsageError(f"The model has no output {wanted!r}.{suggestion(wanted, contract.outputs)}")
    return wanted or next(iter(contract.outputs))
