"""Keras 3 and Keras 2 models, as `.keras` archives or HDF5 files."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph import weights
from coldchain.compiler.graph.errors import brief
from coldchain.compiler.memory import require_memory
from coldchain.compiler.portable.keras_calls import declares_inputs, keras_call, load_model
from coldchain.compiler.sources.base import Outline, Request, Source
from coldchain.compiler.sources.keras_code import (
    custom_objects,
    foreign_bytecode,
    refuse_foreign_bytecode,
    refuse_stored_code,
    unknown_layer,
)
from coldchain.compiler.sources.keras_config import HDF5, ZIP, describe, weight_bytes
from coldchain.compiler.sources.traced import traced_source
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import OutOfResources, Refused


def recognises(path: Path, head: bytes) -> bool:
    return head.startswith((ZIP, HDF5))


def outline(request: Request) -> Outline:
    return Outline("Keras {} {}".format(*describe(request)[:2]))


def load(request: Request) -> Source:
    path, recipe = request.path, request.recipe
    major, suffix, config = describe(request)
    refuse_foreign_bytecode(config, request)
    custom = custom_objects(config, request)
    if not recipe.trust_source:
        refuse_stored_code(config, custom, request)
    model = _load_model(path, suffix, major, custom, request)
    if not hasattr(model, "layers"):
        raise Refused(f"{path.name} holds a {type(model).__name__}, not a model.\n  Save it again with model.save().")
    given = {} if declares_inputs(model) else given_inputs(request)
    call, specs = keras_call(
        model, major, {name: tf.TensorSpec(spec.shape, spec.dtype) for name, spec in given.items()}
    )
    return traced_source(f"Keras {major} {suffix}", call, specs, path.parent, recipe)


def given_inputs(request: Request) -> dict[str, TensorSpec]:
    if given := request.input_specs():
        return given
    raise Refused(
        "it is a subclassed model, which does not declare its inputs.\n"
        "  Pass --samples FILE.npz, or log it to MLflow with a tensor signature."
    )


def _load_model(path: Path, suffix: str, major: int, custom: dict[str, Any], request: Request) -> Any:
    if major == 3:
        import keras
    else:
        import tf_keras as keras

    try:
        with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
            if (major, suffix) == (3, ".keras") and path.stat().st_size > weights.MOST_INLINE_BYTES:
                with zipfile.ZipFile(path) as archive:  # which Keras would read into memory whole
                    archive.extractall(scratch)
                path, suffix = Path(scratch), ""
            require_memory(weight_bytes(path), request.recipe)
            return load_model(keras, path, suffix, custom, request.recipe.trust_source)
    except OutOfResources:
        raise
    except Exception as error:  # layers' own code runs here, and may raise anything
        text = " ".join(str(error).split())
        for marker in ("Unknown layer", "Unknown activation", "Unknown object", "Could not locate"):
            if marker in text:
                raise unknown_layer(text[text.rindex(marker) :].split(". ")[0] + ".", request) from error
        if "bad marshal data" in text or "unknown opcode" in text:
            raise foreign_bytecode(request) from error
        raise Refused(f"Keras {major} cannot load it: {brief(error)}\n  {request.source_env_advice()}") from error
