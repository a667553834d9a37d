import pytest
import tensorflow as tf

from coldchain.compiler.passes.drop_identities import drop_identities
from coldchain.compiler.passes.drop_no_ops import drop_no_ops
from coldchain.compiler.passes.fold_constants import fold_constants
from coldchain.compiler.passes.merge_duplicates import merge_duplicates
from coldchain.compiler.passes.optimize import OPTIMIZATIONS, run_passes
from coldchain.compiler.passes.simplify_shapes import simplify_shapes
from coldchain.compiler.passes.trim_arguments import trim_arguments
from tests.compiler.passes.rewriting import rewritten, work_in
from tests.models import normal

ROWS = (None, 4)


def test_identities_and_gradient_markers_go():
    graph = rewritten([drop_identities], lambda x: tf.sin(tf.stop_gradient(tf.identity_n([tf.identity(x)])[0])), ROWS)
    assert graph.op_counts() == {"Placeholder": 1, "Sin": 1, "Identity": 1}


def test_an_identity_that_waits_for_an_assertion_stays():
    def build(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(x < 99), data=[x])]):
            checked = tf.identity(x)
        return -checked

    assert "Assert" in work_in(rewritten(OPTIMIZATIONS, build, ROWS))


def test_constants_fold_through_ops_with_several_results():
    def build(x):
        first, second = tf.split(tf.exp(tf.constant(normal(8))), 2)
        return x * first + tf.sqrt(second)

    assert work_in(rewritten([fold_constants], build, ROWS)) == ["AddV2", "Mul"]


@pytest.mark.parametrize(
    ("large", "stays"),
    [
        (lambda: tf.fill([1000, 1000], 2.0), "Fill"),
        (lambda: tf.constant(normal(1000, 1)) * normal(1, 1000), "Mul"),
        (lambda: tf.tile(normal(1, 1000), [1000, 1]), "Tile"),
        (lambda: tf.random.uniform([1000, 1000]) * 0, "RandomUniform"),
    ],
    ids=["fill", "broadcast", "tile", "random"],
)
def test_what_would_grow_or_is_random_is_not_folded(large, stays):
    graph = rewritten(OPTIMIZATIONS, lambda x: x + large(), (1000,))
    assert stays in work_in(graph)
    assert graph.weight_bytes() < 10_000


@pytest.mark.parametrize("functional", [True, False], ids=["tf2", "tf1"])
def test_constants_stay_in_their_branch(functional):
    def build(x):
        return tf.cond(tf.shape(x)[0] > 1, lambda: tf.exp(2.0) * 1, lambda: tf.exp(3.0) + 0)

    assert "Exp" not in work_in(rewritten(OPTIMIZATIONS, build, ROWS, functional=functional))


def test_fixed_dimensions_become_constants():
    def build(x):
        shape = tf.shape(x)
        return tf.reshape(x, [shape[0], shape[1] * shape[2]])

    assert work_in(rewritten([simplify_shapes, fold_constants], build, (None, 2, 3))) == ["Reshape"]


def test_a_dynamic_dimension_is_never_assumed():
    graph = rewritten(
        OPTIMIZATIONS, lambda x: (tf.shape(x)[0], tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0]])), (None, None)
    )
    assert "Shape" in work_in(graph)


def test_ops_that_return_their_input_go():
    def build(x):
        same = tf.transpose(tf.reshape((x * 1 + 0 - 0) / 1, [-1, 4]), [0, 1])
        return tf.sin(tf.raw_ops.Cast(x=same, DstT=tf.float32))

    assert work_in(rewritten([drop_no_ops], build, ROWS)) == ["Sin"]


def test_ops_that_only_seem_to_return_their_input_stay():
    graph = rewritten([drop_no_ops], lambda x: (x * tf.ones([2, 1, 1]), 0 - x, 1 / x, tf.reshape(x, [4, -1])), ROWS)
    assert work_in(graph) == ["Mul", "RealDiv", "Reshape", "Sub"]


def test_common_subexpressions_and_weights_are_merged():
    graph = rewritten([merge_duplicates], lambda x: tf.sin(x @ normal(4, 4)) + tf.sin(x @ normal(4, 4)), ROWS)
    assert work_in(graph) == ["AddV2", "MatMul", "Sin"]
    assert graph.weight_bytes() == 64


def test_what_only_looks_the_same_stays_apart():
    late = normal(4, 40)
    late[-1, -1] += 1

    def build(x):
        draws = tf.random.uniform([50]) - tf.random.uniform([50])
        return (
            x @ normal(4, 40),
            x @ late,
            tf.nn.leaky_relu(x, 0.1),
            tf.nn.leaky_relu(x, 0.2),
            tf.reduce_any(tf.not_equal(draws, 0)),
        )

    ops = work_in(rewritten([merge_duplicates], build, ROWS))
    assert [ops.count(op) for op in ("MatMul", "LeakyRelu", "RandomUniform")] == [2, 2, 2]


def test_a_loop_loses_the_variables_that_nothing_reads():
    def build(x):
        weights = tf.constant(normal(4, 4))
        step = lambda i, h, unread: (i + 1, tf.tanh(h @ weights), tf.cos(unread))  # noqa: E731
        return tf.while_loop(lambda i, *_: i < 3, step, [0, x, x])[1]

    graph = rewritten([trim_arguments], build, ROWS)
    assert "Cos" not in work_in(graph)
    assert [len(node.inputs) for node in graph.main if node.functions()] == [4]


def test_a_loop_keeps_a_variable_that_only_feeds_another():
    def build(x):
        return tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, a + b, tf.cos(b)), [0, x, x])[1]

    assert "Cos" in work_in(rewritten([trim_arguments], build, ROWS))


def test_large_weights_that_both_branches_read_are_stored_once():
    def build(x):
        weights = tf.constant(normal(4, 400))
        return tf.cond(tf.shape(x)[0] > 1, lambda: (x @ weights, tf.cos(x)), lambda: (-x @ weights, x))[0]

    graph = rewritten([trim_arguments], build, ROWS)
    assert "Cos" not in work_in(graph)
    assert graph.weight_bytes() < 2 * 6400


def test_the_records_say_what_each_pass_removed():
    graph = rewritten([], lambda x: tf.sin(tf.identity(x)) * tf.exp(1.0), ROWS)
    before = graph.op_counts().total()
    first, second = run_passes(graph, [drop_identities, fold_constants])
    assert (first.name, first.removed, second.removed) == ("drop_identities", {"Identity": 1}, {"Exp": 1})
    assert (first.nodes_before, second.nodes_after) == (before, graph.op_counts().total())


def test_the_shape_arithmetic_of_tensordot_goes_only_if_one_size_varies():
    def product(x):
        return tf.tensordot(x, normal(4, 5), 1)

    assert work_in(rewritten(OPTIMIZATIONS, product, (None, 2, 4))) == ["MatMul", "Reshape", "Reshape"]
    assert "Shape" in work_in(rewritten(OPTIMIZATIONS, product, (None, None, 4)))


def test_a_size_picked_by_a_varying_index_is_not_assumed():
    graph = rewritten(OPTIMIZATIONS, lambda x: tf.gather(tf.constant([7, 8, 9, 6]), tf.shape(x)[0]), (None, 2))
    assert "GatherV2" in work_in(graph)
