"""Small frozen graphs to compare, written as Python functions."""

from pathlib import Path

import tensorflow as tf

import coldchain


def save(file, function, **inputs):
    """`inputs` gives each one's shape, or its type and shape. The function returns a dict of outputs."""
    with tf.Graph().as_default() as graph:
        specs = {name: spec if isinstance(spec, tuple) else ("float32", spec) for name, spec in inputs.items()}
        results = function(**{name: tf.compat.v1.placeholder(*spec, name=name) for name, spec in specs.items()})
        for name, tensor in results.items():
            tf.identity(tensor, name=name)
    Path(file).write_bytes(graph.as_graph_def().SerializeToString())
    return list(results)


def compared(right, other, recipe=None, **inputs):
    """How the second function fares against the first."""
    outputs = save("source.pb", right, **inputs)
    save("other.pb", other, **inputs)
    checks = coldchain.compare("source.pb", "other.pb", coldchain.Recipe.of(outputs=outputs, **(recipe or {})))
    return checks.variants["other.pb"]


def frozen(function, recipe=None, **inputs):
    outputs = save("source.pb", function, **inputs)
    return coldchain.freeze("source.pb", "bundle", coldchain.Recipe.of(outputs=outputs, **(recipe or {})))
