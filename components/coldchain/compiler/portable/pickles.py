"""Reading the custom objects that MLflow pickles beside a Keras model.

MLflow stores all that the training process had registered, also from libraries that the model never uses.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class _Absent:
    """Stands for something that cannot be imported here, and fails when it is used."""

    cause: str

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise ImportError(cls.cause)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _or_absent(super().find_class, module, name)
        if module.startswith("cloudpickle") and name == "subimport":  # how a pickled function gets its modules
            return lambda wanted: _or_absent(found, wanted)
        return found


def _or_absent(find: Any, *names: str) -> Any:
    try:
        return find(*names)
    except (ImportError, AttributeError) as error:
        return type(names[-1], (_Absent,), {"cause": str(error)})


def read_custom_objects(files: Iterable[Path]) -> tuple[dict[str, Any], dict[str, str]]:
    """The objects by name, and the cause for each name whose object cannot be imported. This runs stored code."""
    objects: dict[str, Any] = {}
    for file in files:
        with file.open("rb") as content:
            objects.update(_Unpickler(content).load())
    classes = {name: item for name, item in objects.items() if isinstance(item, type)}
    absent = {name: item.cause for name, item in classes.items() if issubclass(item, _Absent)}
    return {name: item for name, item in objects.items() if name not in absent}, absent
