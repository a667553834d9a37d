"""Samples for a model that `--input` cuts. They may be in the form that the whole source takes."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from coldchain.compiler.checks.probes.samples import labelled_batches, read_samples, sample_specs
from coldchain.compiler.checks.probes.samples.fitting import Inputs
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.sources.base import Source
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.errors import Refused, UsageError


def samples_at_cut(recipe: Recipe, open_with: Callable[[Recipe], Source], inputs: Inputs) -> Iterator[Arrays]:
    """Feeds for `inputs`. Samples in the source's own form go through the part of it that was cut off.

    Where both forms fit, the names of the samples' arrays decide, and failing that the cut's form is taken.
    """
    if not recipe.samples:
        return iter(())
    if recipe.label:
        return (block.inputs for block in labelled_batches(recipe.samples, inputs, recipe.label))
    names = sample_specs(recipe.samples).keys()
    named_otherwise = names - {"input"} and names != inputs.keys()
    cuts = {name: tensor for name, tensor in recipe.inputs.items() if name in inputs}
    fits = _fits(recipe, inputs) if cuts and not recipe.pre_graft else None
    if fits is False or (fits and named_otherwise):
        earlier = {name: tensor for name, tensor in recipe.inputs.items() if name not in cuts}
        with suppress(Refused, UsageError):  # as when an input pipeline was cut off
            front = open_with(recipe.model_copy(update={"inputs": earlier, "outputs": cuts}))
            whole = {name: spec for name, spec in inputs.items() if name not in cuts} | front.graph.contract.inputs
            if _fits(recipe, whole) and (not fits or names == whole.keys()):
                feeds = read_samples(recipe.samples, whole, recipe.pixel_range)
                return (_through(front, feed, inputs) for feed in feeds)
    return read_samples(recipe.samples, inputs, recipe.pixel_range)


def _fits(recipe: Recipe, inputs: Inputs) -> bool:
    assert recipe.samples
    try:
        next(read_samples(recipe.samples, inputs, recipe.pixel_range))
    except UsageError:
        return False
    return True


def _through(front: Source, feed: Arrays, inputs: Inputs) -> Arrays:
    try:
        values = feed | front.run({name: feed[name] for name in front.graph.contract.inputs})
    except Exception as error:  # the source's own code runs here, and may raise anything
        raise Refused(f"the part before the cut fails on the samples: {brief(error)}") from error
    return {name: values[name] for name in inputs if name in values}
