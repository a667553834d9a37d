"""The code that a Keras model needs: the user's own, and what the file holds, which runs only if it is trusted."""

import json
from collections.abc import Container, Iterator, Mapping
from typing import Any

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.portable.pickles import read_custom_objects
from coldchain.compiler.sources.base import Request
from coldchain.compiler.sources.safety import needs_trust
from coldchain.compiler.user_code import user_object
from coldchain.isolation.interpreters import installed_here
from coldchain_registry.errors import Refused, UsageError

_KERAS_MODULES = ("keras", "tf_keras", "tensorflow")
_CODE_LAYERS = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "KerasLayer")
_UNSAFE_SYMBOLS = ("io.", "raw_ops.", "py_function", "numpy_function", "load_", "print", "compat.v1.")


def custom_objects(config: Any, request: Request) -> dict[str, Any]:
    pickles = request.logged.pickles if request.logged and request.recipe.trust_source else []
    try:
        custom, absent = read_custom_objects(pickles)
    except Exception as error:  # unpickling runs the model's own code
        raise Refused(
            f"its custom objects in {' and '.join(path.name for path in pickles)} do not load: {brief(error)}\n"
            f"  {request.source_env_advice()}"
        ) from error
    if file := request.recipe.custom_objects:
        given = user_object(file, "CUSTOM_OBJECTS")
        if not isinstance(given, dict):
            raise UsageError(f"CUSTOM_OBJECTS in {file.name} must be a dict from names to classes or functions.")
        custom |= given
    refuse_absent_objects(config, custom, absent, request)
    return custom


def refuse_absent_objects(config: Any, found: Container[str], absent: Mapping[str, str], request: Request) -> None:
    """Refuse a model that uses a pickled object that did not load. Keras might put one of its own in that place."""
    text = json.dumps(_architecture(config)) if absent else ""
    for name, cause in absent.items():
        if name not in found and json.dumps(name) in text:
            raise Refused(f"its custom object {name} does not load: {cause}.\n  {request.source_env_advice()}")


def refuse_foreign_bytecode(config: Any, request: Request) -> None:
    """Python may crash on another version's bytecode, or compute something else."""
    if request.logged and request.logged.python not in (None, installed_here("python")):
        for item in _objects(_architecture(config)):
            settings = item["config"] if isinstance(item.get("config"), dict) else {}
            if item["class_name"] == "__lambda__" or settings.get("function_type") == "lambda":
                raise foreign_bytecode(request)


def foreign_bytecode(request: Request) -> Refused:
    return Refused(f"its Lambda layer holds bytecode of another Python version.\n  {request.source_env_advice()}")


def _architecture(config: Any) -> Any:
    return {key: value for key, value in config.items() if key != "compile_config"}


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and isinstance(item.get("class_name"), str):
            yield item
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()


def refuse_stored_code(config: Any, custom: Container[str], request: Request) -> None:
    for item in _objects(_architecture(config)):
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
    if request.logged and request.logged.pickles and not request.recipe.trust_source:
        advice += "\n  Or pass --trust-source to load the pickled objects that MLflow stored with the model."
    elif not request.recipe.source_env:
        advice += f"\n  Is it from a package that is not installed here? {request.source_env_advice()}"
    return Refused(f"it uses a layer or function that Keras does not know: {what}\n  {advice}")
