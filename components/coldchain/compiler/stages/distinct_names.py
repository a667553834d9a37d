"""Renaming a model's only output if an input has its name, as in many Hub modules, for a format that needs that."""

import logging
from dataclasses import replace

from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.graph.inputs_outputs import apply_contract
from coldchain.config.recipe import Recipe
from coldchain.config.targets import TARGETS

log = logging.getLogger(__name__)


def with_distinct_names(model: Frozen, recipe: Recipe) -> tuple[Frozen, list[str]]:
    """The model, and a warning if it was changed. That is only for a target that the recipe names and does not split.

    Callers tell several outputs apart by name, so those are never renamed.
    """
    contract = model.graph.contract
    needing = [name for name in recipe.targets if name in TARGETS and not TARGETS[name].takes_shared_names]
    if recipe.split or not needing or len(contract.outputs) != 1 or contract.outputs.keys().isdisjoint(contract.inputs):
        return model, []
    ((old, spec),) = contract.outputs.items()
    new, graph = f"{old}_output", model.graph.copy()
    apply_contract(graph, contract.model_copy(update={"outputs": {new: spec}}))
    warning = f'The output "{old}" is "{new}" in every variant, since in {needing[0]} no input may share its name.'
    log.warning("%s", warning)
    return replace(model, graph=graph, reference=lambda feed: {new: model.reference(feed)[old]}), [warning]
