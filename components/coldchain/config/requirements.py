"""What each target needs installed, found without importing any of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from coldchain.config.recipe import Recipe
from coldchain.config.targets import TARGETS
from coldchain_registry.errors import MissingExtra, UsageError

TFJS_VERSION = "4.22.0"
_FRAMEWORKS = {
    "tensorflow": "TensorFlow is not installed. Install with: pip install tensorflow (or tensorflow-cpu)",
    "keras": "Keras is not installed. Install with: pip install keras",
    "tf_keras": "This model is from Keras 2, which needs tf-keras. Install with: pip install --no-deps tf-keras",
}


def installed_versions(target: str) -> dict[str, str]:
    if target == "tfjs":
        return (
            ({"tfjs": TFJS_VERSION} | ({} if shutil.which("npm") else {"npm": "none"})) if shutil.which("node") else {}
        )
    return {name: version for name in _packages(target) if (version := _version(name))}


def missing(target: str, *, to_write: bool = True) -> str | None:
    """None if the target can be used here, or else a sentence that says what to install."""
    if target == "tfjs":
        if shutil.which("node"):
            return None
        return (
            "The tfjs target is checked in TF.js, which needs Node.js 18 or later, and there is no node on the PATH. "
            "Get it from nodejs.org, or with: apt install nodejs npm"
        )
    if not (absent := [name for name in _packages(target, to_write) if not _version(name)]):
        return None
    advice = f"The {target} target needs {', '.join(absent)}. Install with: pip install 'coldchain[{target}]'"
    return _FRAMEWORKS.get(absent[0], advice)


def require_usable(recipe: Recipe) -> None:
    """Refuse, before any slow work, a recipe whose targets are not installed or come in none of its precisions."""
    for name in recipe.wanted_targets():
        if name in recipe.targets and (reason := missing(name)):
            raise MissingExtra(reason)
    for precision in recipe.precisions:
        if not any(precision in TARGETS[name].precisions for name in recipe.wanted_targets()):
            flags = [f"--target {name}" for name, target in TARGETS.items() if precision in target.precisions]
            raise UsageError(f"None of the targets comes in {precision}. Add {' or '.join(flags)}.")


def core_versions() -> dict[str, str]:
    """The versions of the packages that every build uses. tf-keras is needed only for some sources."""
    if reason := missing("graphdef"):
        raise MissingExtra(reason)
    names = ("coldchain", *_packages("graphdef"), "keras", "tf-keras", "numpy")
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


def _packages(target: str, to_write: bool = True) -> list[str]:
    """The runtime's package, under the name that it has here, and the writer's."""
    names = TARGETS[target].runtime_packages
    runtime = [name for name in names if _version(name)][:1] or names[:1]
    return [*runtime, *(TARGETS[target].writer_packages if to_write else ())]


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
