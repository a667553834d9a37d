"""The numbers and words that a wrapper's own code holds. Its limits and special values are among them."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, Union

import numpy as np

_MOST = 48
_LONGEST_LIST = 16
_LONGEST_WORD = 40
_DEPTH = 3
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_STANDARD_MODULES = getattr(sys, "stdlib_module_names", ("builtins",))  # which came with Python 3.10
_LIBRARIES = ("coldchain", "coldchain_portable", "keras", "tf_keras", "tensorflow", "mlflow", "numpy", "pandas")

Constant = Union[float, str]


def constants_in(call: Callable[[], object]) -> list[Constant]:
    """The literals, globals, attributes and settings of the code that `call` runs outside installed packages."""
    found: dict[Constant, None] = {}

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and _is_own(frame):
            code = frame.f_code
            held = [code, *frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
            found.update(dict.fromkeys(constant for value in held for constant in _inside(value, _DEPTH)))

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(before)
    return list(found)[:_MOST]


def _is_own(frame: FrameType) -> bool:
    file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
    installed = "-packages" in file or file.startswith((_STANDARD_LIBRARY, "<frozen"))
    generated = file == "<string>" and frame.f_code.co_name.startswith(("__", "<"))  # dataclasses, named tuples
    return not (installed or generated or package in _LIBRARIES)


def _inside(value: Any, depth: int) -> Iterator[Constant]:
    if isinstance(value, (int, float, np.integer, np.floating)):
        if not isinstance(value, bool) and -1e30 < value < 1e30:
            yield float(value)
    elif isinstance(value, str):
        if len(value) <= _LONGEST_WORD:
            yield value
    elif depth:
        for item in _parts(value):
            yield from _inside(item, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, CodeType):
        return list(value.co_consts)
    if isinstance(value, Mapping):
        return [*value.values(), *value][: 2 * _LONGEST_LIST]
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(value)[:_LONGEST_LIST]
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.size <= 2 else []  # a pair of bounds
    if hasattr(value, "model_config") and hasattr(value, "artifacts"):  # MLflow's context
        return list((value.model_config or {}).values())
    if callable(value) or type(value).__module__.partition(".")[0] in (*_LIBRARIES, *_STANDARD_MODULES):
        return []
    attributes = {**vars(type(value)), **getattr(value, "__dict__", {})}
    return [item for name, item in attributes.items() if not name.startswith("__")]
