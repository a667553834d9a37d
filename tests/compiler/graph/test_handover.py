from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from coldchain import Recipe
from coldchain.compiler.graph.fences import FENCE
from coldchain.compiler.graph.graphdef import to_graph_def
from coldchain.compiler.graph.handover import move_weights, read_handover, write_handover
from coldchain.compiler.passes.lowering.prepare import prepare
from coldchain.compiler.stages.freeze import freeze
from coldchain.config.job import Job, Machine, Work
from coldchain_registry.bundle import SourceInfo
from tests.compiler.passes.rewriting import work_in
from tests.models import normal, read_frozen
from tests.saving import save_tf2


def after_freezing(model, **options):
    source = Path(save_tf2(lambda x: {"y": model(x)}, [tf.TensorSpec([None, 64])])).absolute()
    work, recipe = Work(Path("work")), Recipe.of(**options)
    work.folder.mkdir()
    info = SourceInfo(uri=str(source), digest="0" * 64)
    work.save_job(Job(source=info, source_path=source, recipe=recipe, recipe_record=recipe.record()))
    freeze(work, Machine())
    return work


def test_rewrites_for_tensorflow_do_not_reach_other_targets():
    def model(x):
        hidden = tf.nn.bias_add(x @ normal(64, 64), normal(64))
        return tf.maximum(hidden, hidden * 2)  # TensorFlow takes this for a leaky ReLU

    work = after_freezing(model, targets=["onnx"])
    assert {FENCE, "Sub"} <= read_frozen(work.bundle).op_counts().keys()
    graph = read_handover(work.frozen)
    assert work_in(graph) == work_in(prepare(graph)) == ["BiasAdd", "MatMul", "Maximum", "Mul"]
    assert FENCE not in graph.op_counts()
    (kernel,) = (node.value for node in graph.nodes() if node.value is not None and node.value.ndim == 2)
    np.testing.assert_array_equal(kernel, normal(64, 64))
    assert isinstance(kernel.base, np.memmap) and (work.frozen / "graph.pb").stat().st_size < kernel.nbytes


def test_a_fence_in_the_source_is_lowered_even_without_optimizations():
    work = after_freezing(lambda x: tf.tanh(tf.raw_ops.Snapshot(input=x)), targets=["onnx"], optimize=False)
    graph = read_handover(work.frozen)
    graph.optimizations = frozenset()
    assert FENCE in graph.op_counts() and FENCE not in prepare(graph).op_counts()


def in_a_loop(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ normal(64, 64) / 8)), (0, x))[1]


@pytest.mark.parametrize("model", [in_a_loop, tf.tanh])
def test_it_is_written_only_for_other_targets_and_reads_back_the_same(model):
    work = after_freezing(model)
    assert not work.frozen.exists()
    graph = read_frozen(work.bundle)
    move_weights(bare := graph.copy(), work.frozen)
    write_handover(bare, work.frozen)
    again = read_handover(work.frozen)
    assert (to_graph_def(again), again.contract) == (to_graph_def(graph), graph.contract)
