"""Finding the model at a path, and opening it with the format that recognises it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from coldchain.recipe import Recipe
from coldchain.sources import archive, checkpoint, frozen_graph, keras_file, saved_model
from coldchain.sources.base import Outline, Request, Source
from coldchain.sources.mlflow_model import MlflowModel
from coldchain.sources.protos import head_of
from coldchain.user_code import user_object
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.digests import file_digest, json_digest, path_digest
from coldchain_registry.errors import Refused, UsageError


class Format(Protocol):
    def recognises(self, path: Path, head: bytes) -> bool:
        """Whether `path` is of this format. `head` is its first bytes, or empty if it is not a file."""

    def outline(self, request: Request) -> Outline: ...

    def load(self, request: Request) -> Source: ...


FORMATS: tuple[Format, ...] = (saved_model, checkpoint, keras_file, frozen_graph)
_MODEL_ENDINGS = (".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".gz", ".tgz")
_SEARCH_DEPTH = 4


def source_digest(path: Path) -> str:
    """The digest of the files that the source at `path` consists of."""
    if not path.is_dir() and checkpoint.recognises(path, b""):
        return json_digest({file.name: file_digest(file) for file in checkpoint.files_of(path)})
    if not path.exists():
        raise UsageError(f"There is no file, folder or checkpoint at {path}.")
    return path_digest(path.parent if path.is_file() and saved_model.recognises(path, b"") else path)


def open_source(
    path: Path, recipe: Recipe, scratch: Path, sample_specs: Callable[[], dict[str, TensorSpec]] = dict
) -> Source:
    """Open the model at `path`. An archive is unpacked into `scratch`, which must outlive the source."""
    logged = MlflowModel.at(path)
    path, kind = _find(path, logged, scratch)
    if (recipe.signature or recipe.tags) and kind is not saved_model:
        raise UsageError(f"--signature and --tag are for SavedModels and Hub modules, and {path.name} is neither.")
    if logged and recipe.trust_source and (logged.folder / "code").is_dir():
        sys.path.append(str(logged.folder / "code"))
    if recipe.custom_objects and kind is not keras_file:  # it may register ops
        user_object(recipe.custom_objects, "CUSTOM_OBJECTS")

    def input_specs() -> dict[str, TensorSpec]:
        return (logged.input_specs() if logged else {}) or sample_specs()

    return kind.load(Request(path, recipe, input_specs, logged.pickles if logged else ()))


def outline_source(path: Path, recipe: Recipe, scratch: Path) -> Outline:
    path, kind = _find(path, MlflowModel.at(path), scratch)
    return kind.outline(Request(path, recipe))


def _find(path: Path, logged: MlflowModel | None, scratch: Path) -> tuple[Path, Format]:
    if path.is_dir():
        path = _only_model_in(path, logged)
    if path.is_file() and head_of(path).startswith(archive.GZIP):
        if not (scratch / "unpacked").exists():
            archive.unpack(path, scratch / "unpacked")
        path = _only_model_in(scratch / "unpacked", None)
    head = head_of(path) if path.is_file() else b""
    for kind in FORMATS:
        if kind.recognises(path, head):
            return path, kind
    if not head:
        raise Refused(f"{path.name} is empty.\n  Save or copy it again.")
    raise Refused(
        f"{path.name} is not a TensorFlow or Keras model.\n"
        "  Coldchain reads .keras and .h5 files, SavedModels, Hub modules, TF1 checkpoints and GraphDefs."
    )


def _only_model_in(folder: Path, logged: MlflowModel | None) -> Path:
    found = _models_in(folder, _SEARCH_DEPTH)
    if len(found) > 1:
        names = ", ".join(str(path.relative_to(folder)) for path in found[:12])
        raise Refused(f"it holds several models: {names}.\n  Name one of them.")
    if found:
        return found[0]
    if logged and not {"tensorflow", "keras"} & set(logged.flavors):
        flavors = [name for name in logged.flavors if name != "python_function"] or logged.flavors
        raise Refused(f"it is a {' and '.join(flavors)} model, and Coldchain freezes TensorFlow and Keras models.")
    raise Refused("it holds no TensorFlow or Keras model file.")


def _models_in(folder: Path, depth: int) -> list[Path]:
    if any(kind.recognises(folder, b"") for kind in FORMATS):
        return [folder]
    found = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and depth and not path.name.startswith((".", "__")):
            found += _models_in(path, depth - 1)
        elif path.is_file() and path.suffix in _MODEL_ENDINGS and not path.name.startswith("."):
            found.append(path)
    return found
