"""Attaching a recipe's grafts to a frozen model. The reference stays the source with the functions run eagerly."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import tensorflow as tf

from coldchain.compiler.freezing.freeze import Frozen
from coldchain.compiler.graft.join import absorb, connect, input_output_nodes, set_inputs_outputs
from coldchain.compiler.graft.piece import Graft, frozen_piece, user_graft
from coldchain.compiler.graft.yolo import yolo_graft
from coldchain.config.recipe import Recipe
from coldchain.config.recipe.grafting import input_spec
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import UsageError, suggestion

Specs = Mapping[str, TensorSpec]
T = TypeVar("T")


@dataclass(frozen=True)
class Grafted:
    model: Frozen
    source_inputs: Callable[[Arrays], Arrays]
    """From the grafted model's inputs to those that the source then gets."""


def attach_grafts(frozen: Frozen, recipe: Recipe) -> Grafted:
    model, trusted = frozen, recipe.trust_source
    if recipe.graft:
        new = {name: input_spec(text) for name, text in recipe.graft_inputs.items()}
        also_reads: Specs = {}
        if recipe.graft.file:
            graft = user_graft(recipe.graft.file, recipe.graft.name, recipe.graft_params)
        else:
            graft, new, also_reads = yolo_graft(frozen.graph.contract, recipe, new)
        model = _after(model, graft, new, also_reads, trusted=trusted)
    prepare: Callable[[Arrays], Arrays] = dict
    if recipe.pre_graft and recipe.pre_graft.file:
        graft = user_graft(recipe.pre_graft.file, recipe.pre_graft.name, recipe.pre_graft_params)
        new = {name: input_spec(text) for name, text in recipe.pre_graft_inputs.items()}
        model, prepare = _before(model, graft, new, trusted=trusted)
    return Grafted(model, lambda feed: _only(prepare(feed), frozen.graph.contract.inputs))


def _after(model: Frozen, graft: Graft, new: Specs, also_reads: Specs, *, trusted: bool) -> Frozen:
    """Attach a graft to the outputs. `also_reads` holds the inputs that it gets too, with their new shapes."""
    graph, old = model.graph.copy(), model.graph.contract
    state = {name: old.outputs[name] for name in old.state.values()}
    results = {name: spec for name, spec in old.outputs.items() if name not in state}
    _require_free(new, {**old.inputs, **old.outputs}, "A graft input is called", "an input or an output of the model")
    piece = frozen_piece(graft, {**results, **new, **also_reads}, trusted=trusted)
    made = piece.graph.contract.outputs
    _require_free(made, {**old.inputs, **new, **state}, f"The graft {graft.label} returns", "an input")

    inputs, outputs = input_output_nodes(graph)
    for name, spec in also_reads.items():
        graph.main.nodes[inputs[name]].set(shape=tf.TensorShape(spec.shape))
    takes, gives = absorb(graph, piece.graph, "graft")
    for name in (*results, *also_reads):
        connect(graph, takes[name], inputs[name] if name in also_reads else outputs[name])
    contract = Contract(inputs={**old.inputs, **also_reads, **new}, outputs=made | state, state=old.state)
    set_inputs_outputs(graph, contract, takes | inputs, outputs | gives)

    def run(feed: Arrays) -> Arrays:
        raw = model.reference(_only(feed, old.inputs))
        return piece.reference(_only(raw, results) | _only(feed, [*new, *also_reads])) | _only(raw, state)

    return Frozen(graph, run, model.initial_state)


def _before(model: Frozen, graft: Graft, new: Specs, *, trusted: bool) -> tuple[Frozen, Callable[[Arrays], Arrays]]:
    """Attach a graft that computes some of the model's inputs. With no `new` inputs, it gets the model's own."""
    graph, old = model.graph.copy(), model.graph.contract
    open_inputs = {name: spec for name, spec in old.inputs.items() if name not in old.state}
    piece = frozen_piece(graft, new or open_inputs, trusted=trusted)
    made = piece.graph.contract.outputs
    for name, spec in made.items():
        returns = f"The graft {graft.label} returns {name!r}"
        if name not in open_inputs:
            raise UsageError(f"{returns}, which is no input of the model.{suggestion(name, open_inputs)}")
        wanted = old.inputs[name]
        if spec.dtype != wanted.dtype or not tf.TensorShape(spec.shape).is_compatible_with(wanted.shape):
            raise UsageError(f"{returns} as {spec.describe()}, but the model takes {wanted.describe()}.")
    kept = {name: spec for name, spec in old.inputs.items() if name not in made}
    _require_free(
        new, {**kept, **old.outputs}, "A graft input is called", "an output, or an input that the graft leaves"
    )

    inputs, outputs = input_output_nodes(graph)
    takes, gives = absorb(graph, piece.graph, "pre_graft")
    for name in made:
        connect(graph, inputs[name], gives[name])
    for name in takes.keys() & kept.keys():
        connect(graph, takes[name], inputs[name])
    contract = Contract(inputs={**(new or open_inputs), **kept}, outputs=old.outputs, state=old.state)
    set_inputs_outputs(graph, contract, takes | _only(inputs, kept), outputs)

    def prepare(feed: Arrays) -> Arrays:
        return _only(feed, kept) | piece.reference(_only(feed, takes))

    return Frozen(graph, lambda feed: model.reference(prepare(feed)), model.initial_state), prepare


def _require_free(names: Collection[str], taken: Collection[str], who: str, what: str) -> None:
    for name in names:
        if name in taken:
            raise UsageError(f"{who} {name!r}, which is already the name of {what}. Choose another name.")


def _only(named: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: named[name] for name in names}
