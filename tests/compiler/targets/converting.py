"""Taking a tiny graph to a target, and running the written file in that target's own runtime."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from coldchain.compiler.graph.calls import inline_calls
from coldchain.compiler.graph.graphdef import from_graph_def
from coldchain.compiler.graph.inputs_outputs import cut
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.config.job import Machine
from coldchain.config.recipe import Recipe
from coldchain.config.targets import TARGETS as TABLE
from coldchain.runtimes.arrays import as_array
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import Contract, TensorSpec, Variant
from tests.saving import tf1_session, v1

TARGETS = ("onnx", "litert", "openvino", "tfjs")


@dataclass
class Case:
    graph: Graph
    feeds: list
    expected: list


def case(build, *feeds, functional=True):
    """The graph of `build`, and TensorFlow's outputs for each feed. A size that differs between feeds is dynamic."""
    feeds = [{name: as_array(value) for name, value in feed.items()} for feed in feeds]
    with tf1_session(functional) as session:
        inputs = {name: _placeholder(name, [feed[name] for feed in feeds]) for name in feeds[0]}
        built = build(**inputs)
        named = built if isinstance(built, dict) else {f"y{i}": y for i, y in enumerate(tf.nest.flatten(built))}
        outputs = {name: tf.convert_to_tensor(value) for name, value in named.items()}
        expected = [session.run(outputs, {inputs[name]: feed[name] for name in feed}) for feed in feeds]
        graph = from_graph_def(session.graph.as_graph_def())
    cut(graph, Contract(inputs=specs_of(inputs), outputs=specs_of(outputs)), {})
    inline_calls(graph)
    run_passes(graph, OPTIMIZATIONS)
    return Case(graph, feeds, expected)


@contextmanager
def converted(case, target, threads=0, **recipe):
    """The target's file, what its writer said of it, and its runner."""
    row = TABLE[target]
    file = Path(tempfile.mkdtemp(dir=Path.cwd()), row.file)
    said = row.find_writer().write(case.graph, file, Recipe(**recipe), Machine())
    variant = Variant(target=target, file=file.name, size_bytes=0, domain=said.domain)
    with load_variant(file.parent, variant, case.graph.contract, Machine(), threads) as run:
        yield file, said, run


def written(case, target, **recipe):
    """The target's file, once it has given TensorFlow's outputs for every feed, and its notes."""
    with converted(case, target, **recipe) as (file, (notes, _), run):
        for feed, expected in zip(case.feeds, case.expected, strict=True):
            found = run(feed)
            for name, value in expected.items():
                assert_same(found[name], as_array(value), name)
    return file, notes


def assert_same(found, expected, name=""):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
    if expected.dtype.kind == "f":
        tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 5, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)


def placeholder_spec(values):
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(x.shape for x in values), strict=True)]
    return tf.TensorSpec(shape, tf.as_dtype(values[0].dtype))


def _placeholder(name, values):
    spec = placeholder_spec(values)
    return v1.placeholder(spec.dtype, spec.shape, name=name)


def specs_of(tensors):
    return {
        name: TensorSpec(tensor=x.name, dtype=x.dtype.name, shape=None if x.shape.rank is None else tuple(x.shape))
        for name, x in tensors.items()
    }
