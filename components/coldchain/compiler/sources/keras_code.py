"""The code that a Keras model needs: the user's own, and what the file holds, which runs only if it is trusted."""

import pickle
from collections.abc import Iterator
from typing import Any

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.sources.base import Request
from coldchain.compiler.sources.safety import needs_trust
from coldchain.compiler.user_code import user_object
from coldchain_registry.errors import Refused, UsageError

_KERAS_MODULES = ("keras", "tf_keras", "tensorflow")
_CODE_LAYERS = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "KerasLayer")
_UNSAFE_SYMBOLS = ("io.", "raw_ops.", "py_function", "numpy_function", "load_", "print", "compat.v1.")


def custom_objects(request: Request) -> dict[str, Any]:
    custom: dict[str, Any] = {}
    for path in request.pickles if request.recipe.trust_source else ():
        try:
            custom |= pickle.loads(path.read_bytes())
        except Exception as error:  # unpickling runs the model's own code
            raise Refused(f"its custom objects in {path.name} do not load: {brief(error)}") from error
    if file := request.recipe.custom_objects:
        given = user_object(file, "CUSTOM_OBJECTS")
        if not isinstance(given, dict):
            raise UsageError(f"CUSTOM_OBJECTS in {file.name} must be a dict from names to classes or functions.")
        custom |= given
    return custom


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and isinstance(item.get("class_name"), str):
            yield item
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()


def refuse_stored_code(config: Any, custom: dict[str, Any], request: Request) -> None:
    for item in _objects({key: value for key, value in config.items() if key != "compile_config"}):
        kind, module = item["class_name"], item.get("module")
        settings = item["config"] if isinstance(item.get("config"), dict) else {}
        runs_symbol = kind == "TFOpLambda" and str(settings.get("function")).startswith(_UNSAFE_SYMBOLS)
        reads_file = isinstance(settings.get("vocabulary"), str)
        if (kind in _CODE_LAYERS and kind not in custom) or runs_symbol or reads_file:
            name = settings.get("name", "")
            raise needs_trust(f"its {kind} layer {name!r} runs code or reads a file when it is loaded")
        foreign = (
            module and str(module).split(".")[0] not in _KERAS_MODULES and (module, kind) != ("builtins", "function")
        )
        name = item.get("config") if kind == "function" else kind
        if foreign and str(name) not in custom and str(item.get("registered_name")) not in custom:
            raise unknown_layer(f"{name}, from the module {module}", request)


def unknown_layer(what: str, request: Request) -> Refused:
    advice = "Pass --custom-objects FILE.py, with a CUSTOM_OBJECTS dict that names it."
    if request.pickles and not request.recipe.trust_source:
        advice += "\n  Or pass --trust-source to load the pickled objects that MLflow stored with the model."
    return Refused(f"it uses a layer or function that Keras does not know: {what}\n  {advice}")
