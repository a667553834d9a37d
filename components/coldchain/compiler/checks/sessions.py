"""Looking inside a frozen graph as it runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.calls import WHILE_OPS
from coldchain.compiler.graph.graphdef import to_skeleton
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.session import new_session, session_config
from coldchain.runtimes.arrays import Arrays

_LOOP_LIMIT_MS = 5000


def session_of(graph: Graph) -> Any:
    """A session that runs each op as it is written, and so starts quickly for each new set of fetches."""
    config = session_config()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return new_session(to_skeleton(graph), config)


@contextmanager
def loop_guard(graph: Graph) -> Iterator[Callable[[Arrays], None]]:
    """Yield a function that raises `TimeoutError` for inputs on which a loop may never end.

    The source cannot be stopped once it is called, and a session can. Loops that only count need no guard.
    """
    if not any(_waits_for_a_value(graph, body) for body in graph.bodies()):
        yield lambda inputs: None
        return
    fetches = [spec.tensor for spec in graph.contract.outputs.values()]
    with closing(session_of(graph)) as session:

        def guard(inputs: Arrays) -> None:
            feed = {spec.tensor: inputs[name] for name, spec in graph.contract.inputs.items()}
            try:
                session.run(fetches, feed, options=tf.compat.v1.RunOptions(timeout_in_ms=_LOOP_LIMIT_MS))
            except tf.errors.DeadlineExceededError as error:
                raise TimeoutError(f"a loop did not end within {_LOOP_LIMIT_MS // 1000} s") from error
            except tf.errors.OpError:
                pass  # whether these inputs are valid is for the source to say

        yield guard


def _waits_for_a_value(graph: Graph, body: Body) -> bool:
    tests = [graph.functions[node.attr("cond")] for node in body if node.op in WHILE_OPS]
    nodes = [node for test in tests for node in test]
    conditions = [node.name for node in body if node.op == "LoopCond"]
    inside = body.ancestors(conditions, lambda node: [] if node.op == "Merge" else [item.node for item in node.inputs])
    nodes += [body.nodes[name] for name in inside]
    return any(
        node.op in ("Equal", "NotEqual", "Greater", "GreaterEqual")
        or (node.op.startswith("Less") and node.attr("T").is_floating)
        for node in nodes
    )
