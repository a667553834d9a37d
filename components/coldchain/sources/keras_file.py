"""Keras 3 and Keras 2 models, as `.keras` archives or HDF5 files."""

import json
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from coldchain.graph.errors import brief
from coldchain.graph.graphdef import PROTOBUF_LIMIT_BYTES, require_within_limit
from coldchain.sources.archive import require_unpackable
from coldchain.sources.base import Outline, Request, Source
from coldchain.sources.composite import by_name
from coldchain.sources.keras_code import (
    custom_objects,
    refuse_stored_code,
    unknown_layer,
)
from coldchain.sources.traced import traced_source
from coldchain_registry.errors import Refused

_ZIP, _HDF5 = b"PK\x03\x04", b"\x89HDF"
_WEIGHTS_ONLY = (
    "it holds only weights, and no architecture.\n  Save the whole model with model.save(), not save_weights()."
)


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith((_ZIP, _HDF5))


def outline(request: Request) -> Outline:
    return Outline("Keras {} {}".format(*_describe(request)[:2]))


def load(request: Request) -> Source:
    path, recipe = request.path, request.recipe
    major, suffix, config = _describe(request)
    custom = custom_objects(request)
    if not recipe.trust_source:
        refuse_stored_code(config, custom, request)
    model = _load_model(path, suffix, major, custom, request)
    if major == 3:
        from coldchain.sources.keras_time import fold_time_into_batch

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


def _describe(request: Request) -> tuple[int, str, Any]:
    """The major version of the Keras that saved the file, the ending that fits its content, and its configuration."""
    path = request.path
    is_hdf5 = h5py.is_hdf5(path)
    try:
        version, config = _describe_hdf5(path, request) if is_hdf5 else _describe_archive(path, request)
    except (OSError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, RecursionError) as error:
        raise Refused(f"{path.name} is truncated or damaged ({brief(error)}).\n  Save or copy it again.") from error
    return 3 if version.startswith("3") else 2, ".h5" if is_hdf5 else ".keras", config


def _describe_hdf5(path: Path, request: Request) -> tuple[str, Any]:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise Refused(_WEIGHTS_ONLY)
        _require_small_enough(file, request)
        return tf.compat.as_str(file.attrs.get("keras_version", "2")), json.loads(file.attrs["model_config"])


def _describe_archive(path: Path, request: Request) -> tuple[str, Any]:
    with zipfile.ZipFile(path) as archive:
        require_unpackable(len(archive.infolist()), sum(item.file_size for item in archive.infolist()))
        if "config.json" not in archive.namelist():
            raise Refused(
                f"{path.name} is a zip archive, but not a Keras model.\n  Unpack it and name the model in it."
            )
        if sum(item.file_size for item in archive.infolist()) > PROTOBUF_LIMIT_BYTES:
            with archive.open("model.weights.h5") as weights, h5py.File(weights) as file:
                _require_small_enough(file, request)
        return json.loads(archive.read("metadata.json"))["keras_version"], json.loads(archive.read("config.json"))


def _require_small_enough(file: Any, request: Request) -> None:
    if request.recipe.inputs or request.recipe.outputs:  # a part of it may fit
        return
    sizes: dict[str, int] = {}
    file.visititems(lambda name, item: sizes.update({name: getattr(item, "nbytes", 0)}))
    require_within_limit(sum(size for name, size in sizes.items() if not name.startswith("optimizer")))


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
