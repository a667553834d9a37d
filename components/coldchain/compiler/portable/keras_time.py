"""Tracing Keras 3's TimeDistributed as one call over all the steps.

Keras traces a copy of the inner layer for each step. Where the number of steps is not fixed, its trace even takes the
batch size for that number, and so computes something else than the layer does when it is called. Calls outside a trace
are left as they are, so the check still compares with Keras's own result.

This is the only file that uses private names of Keras, which has no public way to list the layers inside a layer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf


def fold_time_into_batch(model: Any) -> None:
    for layer in model._flatten_layers():
        if type(layer) is keras.layers.TimeDistributed:
            layer.call = partial(_call, layer.call, _keeps_rows_apart(layer.layer))


def _keeps_rows_apart(layer: Any) -> bool:
    """Whether the layer surely treats each row of a batch on its own. The user's own code might mix them."""
    parts = [part for item in layer._flatten_layers() for part in (item, *getattr(item, "operations", ()))]
    return all(
        type(part).__module__.startswith(("keras.src.layers", "keras.src.models"))
        and not isinstance(part, keras.layers.Lambda)
        and not getattr(part, "stateful", False)
        for part in parts
    )


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _call(original: Callable[..., Any], safe: bool, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    if tf.executing_eagerly() or (inputs.shape[1] is not None and not safe):
        return original(inputs, training=training, mask=mask)

    def one_step(tensor: Any) -> Any:
        return None if tensor is None else tf.reshape(tensor, [-1, 1, *_sizes(tensor)[2:]])

    results = original(one_step(inputs), training=training, mask=one_step(mask))
    return tf.reshape(results, [*_sizes(inputs)[:2], *_sizes(results)[2:]])


def _sizes(tensor: Any) -> list[Any]:
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]
