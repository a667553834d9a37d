"""Opening a source with `--source-env`: the training environment runs it, and we freeze a SavedModel."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.sources import keras_file, saved_model
from coldchain.compiler.sources.base import Request, Source
from coldchain.compiler.sources.keras_code import refuse_absent_objects, refuse_stored_code
from coldchain.compiler.sources.keras_config import describe
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.compiler.sources.protos import load_failure
from coldchain.compiler.sources.pyfunc import Wrapper
from coldchain.compiler.sources.traced import traced_source
from coldchain.compiler.sources.training_process import TrainingError, TrainingProcess
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Arrays, as_array
from coldchain_registry.errors import Refused, UsageError

log = logging.getLogger(__name__)

IN_PART = (
    "The source's environment runs only the whole model, and keeps its state to itself. So the reference for this "
    "part of it is what the builder's TensorFlow computes from the SavedModel."
)


def takes_part(recipe: Recipe) -> bool:
    """Whether the recipe changes the model's inputs or outputs, so that only its graph can be the reference."""
    return bool(recipe.inputs or recipe.outputs or recipe.pins or recipe.explicit_state)


def wrapper_in(training: TrainingProcess, logged: MlflowModel) -> Wrapper:
    from mlflow.models import Model

    with _refusing(training, f"its wrapper ({logged.kind}) does not load"):
        example = training.set_up("open_wrapper", str(logged.folder))
    metadata = Model.load(str(logged.folder))
    return Wrapper(metadata, example, partial(training.ask, "predict"), partial(training.ask, "constants"))


def load_in(training: TrainingProcess, kind: object, request: Request, scratch: Path) -> Source:
    """`kind` is the format's module. The result's `run` asks the training environment."""
    if kind is keras_file:
        major, suffix, config = describe(request)
        declares_inputs = _open_keras(training, request, major, suffix, config)
        given = {} if declares_inputs else keras_file.given_inputs(request)
        source = _handed_over(training, f"Keras {major} {suffix}", given, request.recipe, scratch)
    elif kind is not saved_model:
        raise UsageError(f"--source-env is for Keras files and SavedModels, and {request.path.name} is neither.")
    elif _is_loaded_by_keras(request) and _open_keras(training, request, 2, "", {}):
        source = _handed_over(training, "Keras 2 SavedModel", {}, request.recipe, scratch)
    else:
        source = saved_model.load(request)  # which first looks for anything that may not be run
        if not takes_part(request.recipe):
            with _refusing(training, "it does not load"):
                training.set_up("call_saved_model", *saved_model.entry_point(request))

    def run(feed: Arrays) -> Arrays:
        results = training.ask("run", feed)
        return {name: as_array(results[name]) for name in source.graph.contract.outputs}

    return source if takes_part(request.recipe) else replace(source, run=run)


def _is_loaded_by_keras(request: Request) -> bool:
    """MLflow rebuilds a Keras model from its SavedModel with the model's own code, and calls no signature."""
    recipe, logged = request.recipe, request.logged
    is_keras = logged is not None and logged.flavor("tensorflow").get("model_type") == "keras"
    return is_keras and recipe.trust_source and not (recipe.signature or recipe.tags or takes_part(recipe))


def _open_keras(training: TrainingProcess, request: Request, major: int, suffix: str, config: Any) -> bool:
    recipe = request.recipe
    logged = request.logged if recipe.trust_source else None
    code = str(logged.code) if logged and logged.code.is_dir() else None
    pickles = [str(file) for file in logged.pickles] if logged else []
    with _refusing(training, "its custom objects do not load"):
        names, absent = training.set_up("add_code", code, pickles, recipe.custom_objects and str(recipe.custom_objects))
    refuse_absent_objects(config, names, absent, request)
    if not recipe.trust_source:
        refuse_stored_code(config, names, request)
    with _refusing(training, "Keras cannot load it"):
        return bool(training.set_up("open_keras", str(request.path), suffix, major, recipe.trust_source))


def _handed_over(training: TrainingProcess, kind: str, given: dict[str, Any], recipe: Recipe, scratch: Path) -> Source:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with _refusing(training, "it cannot be traced into a graph"):
        training.set_up("call_keras", {name: (spec.shape, spec.dtype) for name, spec in given.items()})
        inputs, outputs = training.ask("hand_over", str(folder))
    try:
        with tf.device("/CPU:0"):
            loaded = tf.saved_model.load(str(folder))
    except Exception as error:  # the loader lets failures of any kind through
        raise load_failure(error) from error

    def call(named: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(outputs, loaded.serve(*(named[name] for name in inputs)), strict=True))

    specs = zip(inputs, loaded.serve.input_signature, strict=True)
    return traced_source(kind, call, dict(specs), folder, recipe)


@contextmanager
def _refusing(training: TrainingProcess, what: str) -> Iterator[None]:
    try:
        yield
    except TrainingError as error:
        versions = ", ".join(f"{name} {version}" for name, version in training.versions.items())
        raise Refused(
            f"{what} in the source's environment: {type(error).__name__}: {brief(error)}\n"
            f"  That is {training.python}, with {versions}."
        ) from error
