"""Loading a Keras model, and calling it with named tensors."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from .composite import by_name


def load_model(keras: Any, path: Path, suffix: str, custom: Mapping[str, Any], trusted: bool) -> Any:
    """`keras` is the package to load it with, and `suffix` the ending that fits the file's content."""
    # A registered class is saved as "package>Name", and looked up under that.
    registered = {keras.utils.get_registered_name(item): item for item in custom.values() if hasattr(item, "__name__")}
    with tempfile.TemporaryDirectory() as scratch, tf.device("/CPU:0"):
        alias = Path(scratch, f"model{suffix}")  # Keras goes by the file's ending, and we by its content
        alias.symlink_to(path.resolve())
        return keras.models.load_model(str(alias), {**custom, **registered}, compile=False, safe_mode=not trusted)


def declares_inputs(model: Any) -> bool:
    """A subclassed model does not."""
    return bool(getattr(model, "inputs", None))


def keras_call(
    model: Any, major: int, given: Mapping[str, Any]
) -> tuple[Callable[[dict[str, Any]], dict[str, Any]], dict[str, Any]]:
    """The model as a function of named tensors, and their type specs. Those are `given` if it declares none."""
    if major == 3:
        from .keras_time import fold_time_into_batch

        fold_time_into_batch(model)
    if declares_inputs(model):
        specs, structure = _declared_inputs(model)
    else:
        specs, structure = dict(given), next(iter(given)) if len(given) == 1 else {name: name for name in given}
    names = list(
        getattr(model, "output_names", None) or [layer.name for layer in model.layers[-1:] if _is_sequential(model)]
    )

    def call(named: dict[str, Any]) -> dict[str, Any]:
        return by_name(model(tf.nest.map_structure(named.get, structure), training=False), names, "output")

    return call, specs


def _is_sequential(model: Any) -> bool:
    return type(model).__name__ == "Sequential"


def _declared_inputs(model: Any) -> tuple[dict[str, Any], Any]:
    """Type specs by input name, and the structure that the model is called with, holding those names."""
    structure = model.inputs[0] if _is_sequential(model) and len(model.inputs) == 1 else model.input
    layer_names = getattr(model, "input_names", None) or [tensor.name for tensor in tf.nest.flatten(structure)]
    named = by_name(structure, list(layer_names), "input")
    specs = {name: _type_spec(tensor) for name, tensor in named.items()}
    return specs, tf.nest.pack_sequence_as(structure, list(named))


def _type_spec(tensor: Any) -> Any:
    if hasattr(tensor, "type_spec"):  # Keras 2
        return tensor.type_spec
    if tensor.sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    if getattr(tensor, "ragged", False):
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype)
    return tf.TensorSpec(tensor.shape, tensor.dtype)
