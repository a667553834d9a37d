"""Keras 3 and Keras 2 models, as `.keras` archives or HDF5 files."""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.sources.base import Outline, Request, Source
from coldchain.compiler.portable.composite import by_name
from coldchain.compiler.sources.keras_code import (
    custom_objects,
    refuse_stored_code,
    unknown_layer,
)
from coldchain.compiler.sources.keras_config import describe
from coldchain.compiler.sources.traced import traced_source
from coldchain_registry.errors import Refused

_ZIP, _HDF5 = b"PK\x03\x04", b"\x89HDF"


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith((_ZIP, _HDF5))


def outline(request: Request) -> Outline:
    return Outline("Keras {} {}".format(*describe(request)[:2]))


def load(request: Request) -> Source:
    path, recipe = request.path, request.recipe
    major, suffix, config = describe(request)
    custom = custom_objects(request)
    if not recipe.trust_source:
        refuse_stored_code(config, custom, request)
    model = _load_model(path, suffix, major, custom, request)
    if not hasattr(model, "layers"):
        raise Refused(f"{path.name} holds a {type(model).__name__}, not a model.\n  Save it again with model.save().")
    if major == 3:
        from coldchain.compiler.sources.keras_time import fold_time_into_batch

        fold_time_into_batch(model)
    specs, structure = _inputs(model, request)
    names = list(
        getattr(model, "output_names", None) or [layer.name for layer in model.layers[-1:] if _is_sequential(model)]
    )

    def call(named: dict[str, Any]) -> dict[str, Any]:
        return by_name(model(tf.nest.map_structure(named.get, structure), training=False), names, "output")

    return traced_source(f"Keras {major} {suffix}", call, specs, path.parent, recipe)


def _is_sequential(model: Any) -> bool:
    return type(model).__name__ == "Sequential"


def _load_model(path: Path, suffix: str, major: int, custom: dict[str, Any], request: Request) -> Any:
    if major == 3:
        import keras
    else:
        import tf_keras as keras

    # A registered class is saved as "package>Name", and looked up under that.
    custom = custom | {
        keras.utils.get_registered_name(item): item for item in custom.values() if hasattr(item, "__name__")
    }
    with tempfile.TemporaryDirectory() as scratch, tf.device("/CPU:0"):
        alias = Path(scratch, f"model{suffix}")  # Keras goes by the file's ending, and we by its content
        alias.symlink_to(path.resolve())
        try:
            return keras.models.load_model(alias, custom, compile=False, safe_mode=not request.recipe.trust_source)
        except Exception as error:  # layers' own code runs here, and may raise anything
            text = " ".join(str(error).split())
            for marker in ("Unknown layer", "Unknown activation", "Unknown object", "Could not locate"):
                if marker in text:
                    raise unknown_layer(text[text.rindex(marker) :].split(". ")[0] + ".", request) from error
            if "bad marshal data" in text or "unknown opcode" in text:
                raise Refused(
                    "its Lambda layer holds bytecode of another Python version.\n"
                    "  Run Coldchain under the Python version that saved it, or replace the Lambda by a layer."
                ) from error
            raise Refused(f"Keras {major} cannot load it: {brief(error)}") from error


def _inputs(model: Any, request: Request) -> tuple[dict[str, Any], Any]:
    """Type specs by input name, and the structure that the model is called with, holding those names."""
    flat = getattr(model, "inputs", None)
    if not flat:
        given = request.input_specs()
        if not given:
            raise Refused(
                "it is a subclassed model, which does not declare its inputs.\n"
                "  Pass --samples FILE.npz, or log it to MLflow with a tensor signature."
            )
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype) for name, spec in given.items()}
        return specs, next(iter(specs)) if len(specs) == 1 else {name: name for name in specs}
    structure = flat[0] if _is_sequential(model) and len(flat) == 1 else model.input
    layer_names = getattr(model, "input_names", None) or [tensor.name for tensor in tf.nest.flatten(structure)]
    named = by_name(structure, list(layer_names), "input")
    specs = {name: _type_spec(tensor) for name, tensor in named.items()}
    return specs, tf.nest.pack_sequence_as(structure, list(named))


def _type_spec(tensor: Any) -> Any:
    if hasattr(tensor, "type_spec"):  # Keras 2
        return tensor.type_spec
    if tensor.sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    if tensor.ragged:
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype)
    return tf.TensorSpec(tensor.shape, tensor.dtype)
