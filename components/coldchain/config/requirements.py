"""What each target needs installed, found without importing any of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from coldchain_registry.bundle.manifest import RUNTIMES, TENSORFLOW_PACKAGES
from coldchain_registry.errors import MissingExtra

TFJS_VERSION = "4.22.0"
_CONVERTERS = {"onnx": ("tf2onnx", "onnx")}
_FRAMEWORKS = {
    "tensorflow": "TensorFlow is not installed. Install with: pip install tensorflow (or tensorflow-cpu)",
    "keras": "Keras is not installed. Install with: pip install keras",
    "tf_keras": "This model is from Keras 2, which needs tf-keras. Install with: pip install --no-deps tf-keras",
}


def installed_versions(target: str) -> dict[str, str]:
    if target == "tfjs":
        return {"tfjs": TFJS_VERSION} if shutil.which("node") else {}
    names = (_runtime(target), *_CONVERTERS.get(target, ()))
    return {name: version for name in names if (version := _version(name))}


def missing(target: str, *, to_write: bool = True) -> str | None:
    """None if the target can be used here, or else a sentence that says what to install."""
    if target == "tfjs":
        if shutil.which("node"):
            return None
        return (
            "The tfjs target is checked in TF.js, which needs Node.js 18 or later, and there is no node on the PATH. "
            "Get it from nodejs.org, or with: apt install nodejs npm"
        )
    if target == "graphdef":
        return None if _version(_runtime(target)) else _FRAMEWORKS["tensorflow"]
    names = (RUNTIMES[target], *(_CONVERTERS.get(target, ()) if to_write else ()))
    if absent := [name for name in names if not _version(name)]:
        return f"The {target} target needs {', '.join(absent)}. Install with: pip install 'coldchain[{target}]'"
    return None


def core_versions() -> dict[str, str]:
    """The versions of the packages that every build uses. tf-keras is needed only for some sources."""
    if reason := missing("graphdef"):
        raise MissingExtra(reason)
    names = ("coldchain", _runtime("graphdef"), "keras", "tf-keras", "numpy")
    return {name: version for name in names if (version := _version(name))}


@contextmanager
def reporting_missing_frameworks() -> Iterator[None]:
    """Raise `MissingExtra` where importing TensorFlow or Keras finds none."""
    try:
        yield
    except ModuleNotFoundError as error:
        if advice := _FRAMEWORKS.get((error.name or "").partition(".")[0]):
            raise MissingExtra(advice) from error
        raise


def _runtime(target: str) -> str:
    """The package that runs a target, under the name that it has here."""
    names = TENSORFLOW_PACKAGES if RUNTIMES[target] == "tensorflow" else ()
    return next((name for name in names if _version(name)), RUNTIMES[target])


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
