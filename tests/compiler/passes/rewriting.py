"""Applying passes to a tiny graph, and seeing that it still computes the same."""

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.graphdef import from_graph_def
from coldchain.compiler.graph.inputs_outputs import cut
from coldchain.compiler.graph.session import graph_runner
from coldchain.compiler.passes.optimize import run_passes
from coldchain_registry.bundle import Contract, TensorSpec
from tests.models import normal
from tests.saving import tf1_session, v1


def rewritten(passes, build, *shapes, functional=True):
    """The graph of `build` after `passes`. It gets a float input of each shape, and returns one tensor or several."""
    with tf1_session(functional) as session:
        inputs = [v1.placeholder(tf.float32, shape) for shape in shapes]
        outputs = tf.nest.flatten(build(*inputs))
        graph = from_graph_def(session.graph.as_graph_def())
        feeds = [
            [normal(*(size or batch for size in shape), seed=batch + i) for i, shape in enumerate(shapes)]
            for batch in (1, 3)
        ]
        expected = [session.run(outputs, dict(zip(inputs, feed, strict=True))) for feed in feeds]
    cut(graph, Contract(inputs=_specs("x", inputs), outputs=_specs("y", outputs)), {})
    inline_calls(graph)
    run_passes(graph, passes)
    with graph_runner(graph) as run:
        for feed, wanted in zip(feeds, expected, strict=True):
            found = run(dict(zip(graph.contract.inputs, feed, strict=True)))
            for value, want in zip(found.values(), wanted, strict=True):
                assert value.shape == np.shape(want)
                np.testing.assert_allclose(value, want, rtol=1e-4, atol=1e-4)
    return graph


def _specs(prefix, tensors):
    return {
        f"{prefix}{index}": TensorSpec(
            tensor=tensor.name,
            dtype=tensor.dtype.name,
            shape=tuple(tensor.shape) if tensor.shape.rank is not None else None,
        )
        for index, tensor in enumerate(tensors)
    }


def work_in(graph):
    """The ops that compute something, sorted."""
    return sorted(node.op for node in graph.nodes() if node.op not in ("Const", "Placeholder", "Identity", "NoOp"))
