"""Opening a network with the format that recognises it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from coldchain.compiler.sources import archive, checkpoint, frozen_graph, keras_file, saved_model
from coldchain.compiler.sources.base import Outline, Request, Source
from coldchain.compiler.sources.in_training import load_in
from coldchain.compiler.sources.locate import Located, locate
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.compiler.sources.protos import head_of
from coldchain.compiler.sources.training_process import TrainingProcess
from coldchain.compiler.user_code import user_object
from coldchain.config.recipe import Recipe
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.bundle.digests import file_digest, json_digest, path_digest
from coldchain_registry.errors import Refused, UsageError


class Format(Protocol):
    def recognises(self, path: Path, head: bytes) -> bool:
        """Whether `path` is of this format. `head` is its first bytes, or empty if it is not a file."""

    def outline(self, request: Request) -> Outline: ...

    def load(self, request: Request) -> Source: ...


FORMATS: tuple[Format, ...] = (saved_model, checkpoint, keras_file, frozen_graph)


def source_digest(path: Path) -> str:
    """The digest of the files that the source at `path` consists of."""
    if not path.is_dir() and checkpoint.recognises(path, b""):
        return json_digest({file.name: file_digest(file) for file in checkpoint.files_of(path)})
    if not path.exists():
        raise UsageError(f"There is no file, folder or checkpoint at {path}.")
    return path_digest(path.parent if path.is_file() and saved_model.recognises(path, b"") else path)


def open_source(
    located: Located,
    network: Path,
    recipe: Recipe,
    scratch: Path,
    sample_specs: Callable[[], dict[str, TensorSpec]] = dict,
    training: TrainingProcess | None = None,
) -> Source:
    """Open one of the networks that were found, here or in `training`. `scratch` must outlive it."""
    logged = located.logged(network)
    path, kind = _recognised(network, scratch)
    if (recipe.signature or recipe.tags) and kind is not saved_model:
        raise UsageError(f"--signature and --tag are for SavedModels and Hub modules, and {path.name} is neither.")
    if logged and recipe.trust_source and logged.code.is_dir() and not training:
        sys.path.append(str(logged.code))  # the caller restores it
    if recipe.custom_objects and kind is not keras_file:  # it may register ops
        user_object(recipe.custom_objects, "CUSTOM_OBJECTS")

    def input_specs() -> dict[str, TensorSpec]:
        declared = logged.input_specs() if logged else {}
        # A wrapper's signature says what the wrapper takes, which may not be what its network does.
        return (sample_specs() or declared) if logged and logged.kind else (declared or sample_specs())

    request = Request(path, _as_logged(recipe, logged), input_specs, logged)
    return load_in(training, kind, request, scratch) if training else kind.load(request)


def outline_source(located: Located, network: Path, recipe: Recipe, scratch: Path) -> Outline:
    path, kind = _recognised(network, scratch)
    return kind.outline(Request(path, _as_logged(recipe, located.logged(network))))


def _as_logged(recipe: Recipe, logged: MlflowModel | None) -> Recipe:
    """The recipe with the signature and tags that the SavedModel was logged with, which are what its callers get."""
    flavor = logged.flavor("tensorflow") if logged else {}
    chosen = Recipe.of(signature=flavor.get("signature_def_key"), tags=flavor.get("meta_graph_tags") or ())
    if recipe.tags or (recipe.inputs and recipe.outputs):
        return recipe
    return recipe.model_copy(update={"signature": recipe.signature or chosen.signature, "tags": chosen.tags})


def _recognised(path: Path, scratch: Path) -> tuple[Path, Format]:
    if path.is_file() and head_of(path).startswith(archive.GZIP):
        unpacked = scratch / f"unpacked-{json_digest(str(path))[:8]}"
        if not unpacked.exists():
            archive.unpack(path, unpacked)
        inside = locate(unpacked)
        if inside.wrapper:
            raise Refused(
                f"{path.name} holds an MLflow wrapper ({inside.wrapper.kind}).\n"
                "  Unpack it and name the folder, with --trust-source or --unwrap."
            )
        path = inside.networks[0]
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
