"""Recognising an LSTM or GRU cell in a loop's body, by its equations and not by its nodes' names or order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coldchain.compiler.graph.matching import operands
from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Tensor
from coldchain.compiler.targets.onnx.fusions.affine import Affine, Linear
from coldchain.runtimes.arrays import Array


class Gate(NamedTuple):
    activation: str
    """ONNX's name for it. HardSigmoid is a plain clip to [0, 1], since its slope is already in `value`."""
    value: Affine


@dataclass(frozen=True)
class Cell:
    op: str
    source: Tensor
    """The step's input."""
    states: dict[Tensor, Tensor]
    """Each state's new value and its old one, in ONNX's order."""
    weights: list[Array]
    """ONNX's W, R and B, for one direction."""
    attributes: dict[str, Any]


def find_cell(body: Body, linear: Linear, hidden: Tensor, new_hidden: Tensor) -> Cell | None:
    """The cell that turns the argument `hidden` into `new_hidden`. Peepholes and projections make it none."""
    try:
        return next(_lstm(body, linear, hidden, new_hidden), None) or next(_gru(body, linear, hidden, new_hidden), None)
    except LookupError:
        return None


def _lstm(body: Body, linear: Linear, h: Tensor, new_h: Tensor) -> Iterator[Cell]:
    """new_h = o * act(new_c), and new_c = f * c + i * g."""
    for o, squashed in _either_way(body, new_h, "Mul"):
        for new_c in operands(body, squashed, "Tanh", "Relu"):
            for kept, written in _either_way(body, new_c, "AddV2", "Add"):
                for f, c in _either_way(body, kept, "Mul"):
                    for i, g in _either_way(body, written, "Mul"):
                        gates = [gate for tensor in (i, o, f, g) if (gate := _gate(body, linear, tensor))]
                        if len(gates) < 4 or len({gate.activation for gate in gates[:3]}) > 1:
                            continue
                        names = [gates[0].activation, gates[3].activation, body.nodes[squashed.node].op]
                        yield from _cell("LSTM", [gate.value for gate in gates], names, {new_h: h, new_c: c})


def _gru(body: Body, linear: Linear, h: Tensor, new_h: Tensor) -> Iterator[Cell]:
    """new_h = z * h + (1 - z) * n. Inside n, the gate r scales h either before or after its matrix."""
    for kept, written in _either_way(body, new_h, "AddV2", "Add"):
        for z in (z for z, old in _either_way(body, kept, "Mul") if old == h):
            for rest, n in _either_way(body, written, "Mul"):
                update, candidate = _gate(body, linear, z), _gate(body, linear, n)
                if update and candidate and linear[rest].is_multiple(z, -1, 1) and h not in candidate.value.terms:
                    yield from _with_reset(body, linear, {new_h: h}, update, candidate)


def _with_reset(body: Body, linear: Linear, states: dict[Tensor, Tensor], z: Gate, n: Gate) -> Iterator[Cell]:
    (h,) = states.values()
    for product, matrix in n.value.terms.items():
        direct = {tensor: own for tensor, own in n.value.terms.items() if tensor != product}
        for gate, scaled in _either_way(body, product, "Mul"):
            if not (r := _gate(body, linear, gate)) or r.activation != z.activation:
                continue
            inner, names = linear[scaled], [z.activation, n.activation]
            if inner.is_multiple(h):
                yield from _cell("GRU", [z.value, r.value, Affine(direct | {h: matrix}, n.value.bias)], names, states)
            elif list(inner.terms) == [h] and np.array_equal(matrix, np.eye(len(inner.bias))):
                gates = [z.value, r.value, Affine(direct | inner.terms, n.value.bias)]
                yield from _cell("GRU", gates, names, states, inner.bias, linear_before_reset=1)


def _cell(
    op: str,
    gates: Sequence[Affine],
    activations: list[str],
    states: dict[Tensor, Tensor],
    last_bias: Array | None = None,
    **attributes: Any,
) -> Iterator[Cell]:
    h = next(iter(states.values()))
    sources = {tensor for gate in gates for tensor in gate.terms} - {h}
    if len(sources) != 1 or any(len(gate.terms) != 2 for gate in gates):
        return
    size, (source,) = len(gates[0].terms[h]), sources
    if any(len(gate.bias) != size for gate in gates):
        return
    biases = [*(gate.bias for gate in gates), *[np.zeros(size)] * len(gates)]
    biases[-1] = biases[-1] if last_bias is None else last_bias
    matrices = [np.concatenate([gate.terms[tensor].T for gate in gates]) for tensor in (source, h)]
    if clips := activations.count("HardSigmoid"):
        attributes |= {"activation_alpha": [1.0] * clips, "activation_beta": [0.0] * clips}
    weights = [value[None].astype(np.float32) for value in (*matrices, np.concatenate(biases))]
    yield Cell(op, source, states, weights, {"hidden_size": size, "activations": activations, **attributes})


def _gate(body: Body, linear: Linear, tensor: Tensor) -> Gate | None:
    if given := operands(body, tensor, "Sigmoid", "Tanh", "Relu"):
        return Gate(body.nodes[tensor.node].op, linear[given[0]])
    if (floor := operands(body, tensor, "Maximum")) and (cap := operands(body, floor[0], "Minimum")):
        limits = body.constant(floor[1]), body.constant(cap[1])
        if all(value is not None and (value == limit).all() for limit, value in enumerate(limits)):
            return Gate("HardSigmoid", linear[cap[0]])
    return None


def _either_way(body: Body, tensor: Tensor, *ops: str) -> list[list[Tensor]]:
    return [pair, pair[::-1]] if (pair := operands(body, tensor, *ops)) else []
