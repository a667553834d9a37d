"""Rescaling what a matrix product reads, so that 8 bits lose less of it. In floats, nothing changes.

ONNX Runtime gives an activation one scale. In a transformer a few channels and tokens are far larger than the rest,
which would then be left with one or two bits.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from coldchain.compiler.targets.onnx.layers import drop_unread_weights, find_layers, first_output, observed
from coldchain.compiler.targets.smoothing import channel_statistics, smoothing_scales
from coldchain.runtimes.arrays import Array, Arrays

_TINY = np.float32(1e-12)


def balance(model: Any, feeds: Iterable[Arrays], smoothing: float, *, by_row: bool) -> None:
    """Centre each channel, and move part of its range into the weights. `by_row` also scales each row to at most 1."""
    import onnx

    layers = {name: layer for name, layer in find_layers(model).items() if _is_plain_product(*layer)}
    if not layers:
        return
    seen = channel_statistics(observed(model, (node.input[0] for node, _ in layers.values()), feeds))
    nodes: list[Any] = []

    def add(op: str, output: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else f"{output}/{number}" for number, item in enumerate(inputs)]
        for name, item in zip(names, inputs, strict=True):
            if not isinstance(item, str):
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(item), name))
        nodes.append(onnx.helper.make_node(op, names, [output], output, **attributes))
        return output

    prepared: dict[str, tuple[Array, Array]] = {}
    for node in list(model.graph.node):
        source, name = next(iter(node.input), ""), first_output(node)
        if name not in layers or source not in seen:
            nodes.append(node)
            continue
        if source not in prepared:  # products that read one tensor share its quantized form
            readers = [onnx.numpy_helper.to_array(weight) for x, weight in layers.values() if x.input[0] == source]
            centre, scale = seen[source].mean, smoothing_scales(seen[source], readers, smoothing, by_row=by_row)
            prepared[source] = centre, scale
            scaled = add("Mul", f"{source}/smooth", add("Sub", f"{source}/centred", source, centre), 1 / scale)
            if by_row:
                largest = add("ReduceMax", f"{source}/largest", add("Abs", f"{source}/abs", scaled), np.array([-1]))
                add("Div", f"{source}/rows", scaled, add("Max", f"{source}/sizes", largest, np.asarray(_TINY)))
        (centre, scale), weights = prepared[source], onnx.numpy_helper.to_array(layers[name][1])
        product = add(
            "MatMul", f"{name}/product", f"{source}/{'rows' if by_row else 'smooth'}", weights * scale[:, None]
        )
        product = add("Mul", f"{name}/sized", product, f"{source}/sizes") if by_row else product
        # The runtime would join an Add to the product, into a Gemm that it then computes in floats.
        product = add("Sub", f"{name}/unbiased" if any(node.input[2:]) else name, product, -centre @ weights)
        if product != name:
            add("Add", name, product, node.input[2])
    graph = onnx.helper.make_graph(nodes, "", [], [])
    del model.graph.node[:]
    model.graph.node.extend(graph.node)
    drop_unread_weights(model)


def _is_plain_product(node: Any, weight: Any) -> bool:
    usual = all(item.f == 1 if item.name in ("alpha", "beta") else item.i == 0 for item in node.attribute)
    return node.op_type in ("Gemm", "MatMul") and len(weight.dims) == 2 and usual
