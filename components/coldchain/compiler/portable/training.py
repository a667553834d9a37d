"""What the builder may ask of a training environment: to open a model, to hand it over, and to run it."""

from __future__ import annotations

import importlib
import importlib.util
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from .composite import dense_call, to_parts
from .constants import constants_in
from .keras_calls import declares_inputs, keras_call, load_model
from .pickles import read_custom_objects
from .saved_calls import function_call, signature_call


class Training:
    """Its public methods are the requests. Their arguments and results must suit `messages.encode`."""

    def __init__(self) -> None:
        # The remapper fuses some groups of ops wrongly, so a reference must not go through it.
        tf.config.optimizer.set_experimental_options({"remapping": False})
        self._custom: dict[str, Any] = {}

    def open_wrapper(self, folder: str) -> Any:
        """Load an MLflow model as its callers do. Returns its input example."""
        import mlflow.pyfunc

        sys.dont_write_bytecode = True  # that would change the source's files
        self._wrapper = mlflow.pyfunc.load_model(folder, suppress_warnings=True)
        return getattr(self._wrapper, "input_example", None)

    def predict(self, data: Any, params: Mapping[str, Any] | None) -> Any:
        return self._wrapper.predict(data, **({"params": params} if params else {}))

    def constants(self, data: Any, params: Mapping[str, Any] | None) -> Any:
        return constants_in(lambda: self.predict(data, params))

    def add_code(self, code: str | None, pickles: Sequence[str], file: str | None) -> Any:
        """Take the model's code folder and pickles, and the user's file. Returns the names found and those absent."""
        sys.dont_write_bytecode = True
        sys.path[:0] = [code] if code else []
        self._custom, absent = read_custom_objects(map(Path, pickles))
        self._custom.update(runpy.run_path(file)["CUSTOM_OBJECTS"] if file else {})
        return list(self._custom), absent

    def open_keras(self, path: str, suffix: str, major: int, trusted: bool) -> bool:
        """Returns whether the model declares its inputs."""
        is_apart = major == 2 and importlib.util.find_spec("tf_keras")
        keras = importlib.import_module("tf_keras" if is_apart else "keras")
        self._model = load_model(keras, Path(path), suffix, self._custom, trusted)
        self._major = 3 if hasattr(keras, "ops") else 2
        return declares_inputs(self._model)

    def call_keras(self, given: Mapping[str, tuple[Any, str]]) -> None:
        """Make the Keras model the one to run. `given` has shapes and dtypes, for one that declares no inputs."""
        specs = {name: tf.TensorSpec(shape, dtype) for name, (shape, dtype) in given.items()}
        self._use(*keras_call(self._model, self._major, specs))

    def call_saved_model(self, path: str, tags: Sequence[str], name: str, is_signature: bool) -> None:
        """Make a SavedModel's signature or function the one to run."""
        loaded = tf.saved_model.load(path, tags=tags)
        self._use(*(signature_call if is_signature else function_call)(loaded, name))

    def hand_over(self, folder: str) -> Any:
        """Save the Keras model's trace as the function `serve` of a SavedModel. Returns its inputs and outputs."""
        outputs: list[str] = []

        def serve(*tensors: Any) -> list[Any]:
            results = self._call(*tensors)
            outputs[:] = results
            return list(results.values())

        root = tf.Module()
        specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in self._specs.values()]
        root.serve = tf.function(serve, input_signature=specs)
        root.weights = list(root.serve.get_concrete_function().variables)
        parts = tf.train.TrackableView(self._model).descendants()
        root.tables = [part for part in parts if isinstance(part, tf.saved_model.experimental.TrackableResource)]
        tf.saved_model.save(root, folder, signatures={})
        return list(self._specs), outputs

    def run(self, feed: Mapping[str, Any]) -> Any:
        """Call the model's own code, eagerly."""
        return self._call(*(tf.convert_to_tensor(feed[name], spec.dtype) for name, spec in self._specs.items()))

    def _use(self, call: Any, specs: Mapping[str, Any]) -> None:
        self._call, self._specs = dense_call(call, specs), to_parts(specs)
