"""Running a graph in TensorFlow."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.graphdef import to_graph_def, to_skeleton
from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.tf_private import define_for_eager
from coldchain.compiler.graph.weight_variables import assign, make_variables, rewritten_as_constants
from coldchain.runtimes import graphdef
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain_registry.bundle import Contract

_remapping = ContextVar("remapping", default=True)


@contextmanager
def without_remapping() -> Iterator[None]:
    """Within this, TensorFlow's remapper leaves alone the functions that are called and the sessions that are made.

    The remapper replaces groups of ops by fused kernels, some of them wrongly, so a reference must not go through it.
    """
    token = _remapping.set(False)
    before = tf.config.optimizer.get_experimental_options().get("remapping")
    tf.config.optimizer.set_experimental_options({"remapping": False})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"remapping": before})
        _remapping.reset(token)


def session_config() -> Any:
    """The graphdef runtime's settings, with the remapper off inside `without_remapping`."""
    config = graphdef.session_config()
    if not _remapping.get():
        config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    return config


def session_runner(session: Any, contract: Contract, pins: Arrays | None = None) -> Runner:
    """Feed and fetch a session's tensors under the names in `contract`. `pins` is fed on every call."""
    inputs, outputs = (
        {name: spec.tensor for name, spec in side.items()} for side in (contract.inputs, contract.outputs)
    )
    return graphdef.named_runner(session, inputs, outputs, pins)


def new_session(skeleton: Skeleton, config: Any = None) -> Any:
    """A session on a GraphDef, whose skeleton it uses up. Its heaviest weights are variables there.

    With default settings, every weight that TensorFlow's optimizer might then treat otherwise stays a constant.
    Close it with `closing`. `with session` would make its graph the default, and so switch eager execution off.
    """
    config = session_config() if config is None else config
    options = config.graph_options.rewrite_options
    is_default = not options.disable_meta_optimizer and options.remapping != options.OFF
    variables = make_variables(skeleton, rewritten_as_constants(skeleton) if is_default else ())
    feeds, writes = {}, []
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(skeleton.message, name="")
        for name, value in variables.items():
            feeds[given := tf.compat.v1.placeholder(value.dtype)] = value
            writes.append(assign(name, value, given))
    session = tf.compat.v1.Session(graph=imported, config=config)
    if writes:
        session.run(writes, feeds)
    return session


@contextmanager
def graph_runner(graph: Graph) -> Iterator[Runner]:
    with closing(new_session(to_skeleton(graph))) as session:
        yield session_runner(session, graph.contract)


def import_into_function(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """Apply `graph` to tensors inside a `tf.function`, and return its outputs in order."""
    # Eager TensorFlow has one library for the whole process, where a name that is already taken keeps its old body.
    names = {name: f"{name}_{uuid.uuid4().hex}" for name in graph.functions}
    graph = graph.copy()
    graph.functions = {names[name]: body for name, body in graph.functions.items()}
    for node in graph.nodes():
        node.rename_functions(names)
    graph_def = to_graph_def(graph)
    for function_def in graph_def.library.function:
        define_for_eager(function_def)
    feeds = {f"{name}:0": tensor for name, tensor in zip(graph.main.inputs, inputs, strict=True)}
    fetches = [f"{name}:0" for name in graph.main.outputs]
    return list(tf.import_graph_def(graph_def, input_map=feeds, return_elements=fetches, name="model"))
