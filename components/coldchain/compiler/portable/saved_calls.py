"""A loaded SavedModel as a function of named tensors, with the type specs of those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .composite import by_name, leaves


class AmbiguousTraces(ValueError):
    pass


def signature_call(loaded: Any, name: str) -> tuple[Callable[[dict[str, Any]], dict[str, Any]], dict[str, Any]]:
    function = loaded.signatures[name]
    positional, keywords = function.structured_input_signature
    specs = {**{spec.name: spec for spec in positional}, **dict(sorted(keywords.items()))}
    # The closure holds `loaded`, because the function alone does not keep its variables alive.
    return lambda named: by_name(loaded.signatures[name](**named), [], "output"), specs


def function_call(loaded: Any, name: str) -> tuple[Callable[[dict[str, Any]], dict[str, Any]], dict[str, Any]]:
    """Call a traced function that is no signature, taking the trace that is for inference."""
    function = getattr(loaded, name)
    parameters = list(function.function_spec.fullargspec.args)
    traces = []
    for concrete in function.concrete_functions:
        positional, keywords = concrete.structured_input_signature
        arguments = dict(zip([p for p in parameters if p != "self"], positional), **keywords)
        if arguments.get("training") is not True:
            traces.append((arguments, positional, keywords))
    # Keras saves the same trace more than once, under other tensor names.
    kinds = {str([getattr(leaf, "shape", leaf) for _, leaf in leaves(trace[0])]) for trace in traces}
    if len(kinds) != 1:
        raise AmbiguousTraces(
            f"its function {name} has {len(kinds)} traces for inference.\n  Save it again with `signatures=`."
        )
    arguments, positional, keywords = traces[0]
    tensors = tf.nest.map_structure(lambda leaf: leaf if isinstance(leaf, tf.TypeSpec) else None, arguments)
    given = [value for value in tensors.values() if any(leaf is not None for _, leaf in leaves(value))]
    specs = by_name(given[0] if len(given) == 1 and isinstance(given[0], dict) else tensors, [], "input")
    names = {id(spec): key for key, spec in specs.items()}

    def call(named: dict[str, Any]) -> dict[str, Any]:
        args, kwargs = tf.nest.map_structure(
            lambda leaf: named.get(names.get(id(leaf), ""), leaf), (positional, keywords)
        )
        return by_name(getattr(loaded, name)(*args, **kwargs), [], "output")

    return call, specs
