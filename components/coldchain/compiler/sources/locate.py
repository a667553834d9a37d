"""Finding the network at a path, and any MLflow wrapper around it. Nothing is loaded or run."""

from dataclasses import dataclass
from pathlib import Path

from coldchain.compiler.sources import checkpoint, frozen_graph, saved_model
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.config.recipe import Recipe
from coldchain_registry.errors import Refused, UsageError, suggestion

_MODEL_ENDINGS = (".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".gz", ".tgz")
_COMPRESSED_DATA = (".pkl.gz", ".csv.gz", ".json.gz", ".txt.gz", ".npy.gz")
_SEARCH_DEPTH = 6


@dataclass(frozen=True)
class Located:
    root: Path
    networks: list[Path]
    """There are several only inside a wrapper."""
    wrapper: MlflowModel | None = None
    unwrapped: str | None = None

    @property
    def needs_predict(self) -> bool:
        return self.wrapper is not None and self.unwrapped is None

    def logged(self, network: Path) -> MlflowModel | None:
        """The innermost MLflow model that holds this network."""
        return next(reversed(_logged_above(network, self.root)), None)

    def choices(self) -> list[str]:
        """What `--unwrap` takes for each network: its artifact's name if that says enough, or else its path."""
        assert self.wrapper
        folder, names = self.wrapper.folder, {}
        for name, path in self.wrapper.artifacts.items():
            inside = [network for network in self.networks if network.is_relative_to(path)]
            if len(inside) == 1 and not _wrapper_above(inside[0], path):
                names[inside[0]] = name
        return [names.get(network, str(network.relative_to(folder))) for network in self.networks]

    def require_trust(self, recipe: Recipe) -> None:
        if self.wrapper and self.needs_predict and not recipe.trust_source:
            raise Refused(
                f"it is a wrapper ({self.wrapper.kind}): its own code around the network may change the answers.\n"
                "  Pass --trust-source to run that code and check the export against its predict.\n"
                "  If it does more than call the network, also restate its steps with --pre-graft and --graft.\n"
                f"  {self.unwrap_advice()}"
            )

    def unwrap_advice(self) -> str:
        flags = " or ".join(f"--unwrap {choice}" for choice in self.choices()[:12])
        return f"Or pass {flags} to export the network alone, without the wrapper's steps."


def locate(path: Path, unwrap: str | None = None) -> Located:
    found = _models_in(path, _SEARCH_DEPTH) if path.is_dir() else [path]
    if not found and not (unwrap and MlflowModel.at(path)):
        raise _no_network(MlflowModel.at(path))
    wrapper = _wrapper_above(found[0] if found else path, path)
    if len(found) > 1 and not (wrapper and all(network.is_relative_to(wrapper.folder) for network in found)):
        names = ", ".join(str(network.relative_to(path)) for network in found[:12])
        raise Refused(f"it holds several models: {names}.\n  Name one of them.")
    located = Located(path, found, wrapper)
    return _unwrapped(located, unwrap) if unwrap else located


def _unwrapped(whole: Located, name: str) -> Located:
    wrapper = whole.wrapper
    if wrapper is None:
        raise UsageError("--unwrap is for an MLflow model with code of its own around the network, and this has none.")
    path = wrapper.artifacts.get(name, wrapper.folder / name)
    named = [network for network in whole.networks if network.name == name]
    path = named[0] if len(named) == 1 and not path.exists() else path
    if not (path.exists() or path in whole.networks) or ".." in path.parts[len(wrapper.folder.parts) :]:
        raise UsageError(f"The wrapper has no artifact {name!r} to unwrap.{suggestion(name, whole.choices())}")
    found = _models_in(path, _SEARCH_DEPTH) if path.is_dir() else [path]
    if not path.is_relative_to(wrapper.folder) or len(found) != 1:
        raise UsageError(f"{name!r} is not one network inside the wrapper.{suggestion(name, whole.choices())}")
    if path != found[0] and _wrapper_above(found[0], path):
        inner = found[0].relative_to(wrapper.folder)
        raise Refused(f"its artifact {name} is a wrapper too.\n  Pass --unwrap {inner} to export the network alone.")
    return Located(whole.root, found, wrapper, name)


def _logged_above(path: Path, root: Path) -> list[MlflowModel]:
    """The MLflow models from `root` down to `path`."""
    folders = (folder for folder in [*reversed(path.parents), path] if folder.is_relative_to(root))
    return [logged for folder in folders if (logged := MlflowModel.at(folder))]


def _wrapper_above(path: Path, root: Path) -> MlflowModel | None:
    return next((logged for logged in _logged_above(path, root) if logged.kind), None)


def _no_network(logged: MlflowModel | None) -> Refused:
    if not logged or {"tensorflow", "keras"} & set(logged.flavors):
        return Refused("it holds no TensorFlow or Keras model file.")
    if flavors := [name for name in logged.flavors if name != "python_function"]:
        return Refused(f"it is a {' and '.join(flavors)} model, and Coldchain freezes TensorFlow and Keras models.")
    return Refused(
        "it is a python_function model with no TensorFlow or Keras model file among its artifacts.\n"
        "  If it has a network, save that to a file and log it as an artifact."
    )


def _models_in(folder: Path, depth: int) -> list[Path]:
    if any(kind.recognises(folder, b"") for kind in (saved_model, checkpoint, frozen_graph)):
        return [folder]
    found = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and depth and not path.name.startswith((".", "__")):
            found += _models_in(path, depth - 1)
        elif path.is_file() and path.suffix in _MODEL_ENDINGS and not path.name.startswith("."):
            found += [] if path.name.endswith(_COMPRESSED_DATA) else [path]
    return found
