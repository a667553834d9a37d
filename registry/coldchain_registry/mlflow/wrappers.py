"""Telling from its MLmodel file whether an MLflow model is a wrapper: code of its own around a network."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

# MLflow's loaders for these flavors, and a bundle's own, only call the network.
_PLAIN_FLAVORS = {"tensorflow", "keras"}
_PLAIN_LOADER = re.compile(r"mlflow\.(tensorflow|keras)|coldchain_loader_[0-9a-f]{8}")


def wrapper_kind(mlmodel: Any) -> str | None:
    """What the wrapper is, such as "a pickled PythonModel". None if the model is its network and nothing else."""
    flavors = mlmodel.get("flavors") if isinstance(mlmodel, dict) else None
    if not flavors or not isinstance(flavors, dict):
        return None
    pyfunc = flavors.get("python_function")
    if not isinstance(pyfunc, dict):
        return None if _PLAIN_FLAVORS & flavors.keys() else f"the flavor {' and '.join(map(str, flavors))}"
    loader, method = str(pyfunc.get("loader_module")), pyfunc.get("predict_fn", "predict")
    if _PLAIN_LOADER.fullmatch(loader):
        return None if method == "predict" else f"the method {method}"
    if "model_code_path" in pyfunc:
        return "a model from code"
    return "a pickled PythonModel" if "python_model" in pyfunc else f"the loader module {loader}"


def wrapper_among(files: Iterable[str], read: Callable[[str], bytes | None]) -> str | None:
    """The kind of the outermost wrapper among a source's files. `read` gives a file's content by its name."""
    for name in sorted((name for name in files if name.rpartition("/")[2] == "MLmodel"), key=len):
        try:
            if kind := wrapper_kind(yaml.safe_load(read(name) or b"")):
                return kind
        except (yaml.YAMLError, RecursionError):
            continue  # building refuses a damaged file, and the audit reports a changed one
    return None
