"""What each target needs installed, found without importing any of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain.config.recipe import Recipe
from coldchain.config.recipe.targets import AUTO, FASTEST
from coldchain.config.targets import TARGETS
from coldchain.isolation.interpreters import Versions, coldchain_version, distribution, installed_here, installed_in
from coldchain_registry.errors import MissingExtra, UsageError

TFJS_VERSION = "4.22.0"
SOURCE_ENVIRONMENT = "The source's environment"
_FRAMEWORKS = {
    "tensorflow": "TensorFlow is not installed. Install with: pip install tensorflow (or tensorflow-cpu)",
    "keras": "Keras is not installed. Install with: pip install keras",
    "tf_keras": "This model is from Keras 2, which needs tf-keras. Install with: pip install --no-deps tf-keras",
}


def installed_versions(target: str, versions: Versions = installed_here) -> dict[str, str]:
    if target == "tfjs":
        return (
            ({"tfjs": TFJS_VERSION} | ({} if shutil.which("npm") else {"npm": "none"})) if shutil.which("node") else {}
        )
    return {name: version for name in _packages(target, versions) if (version := versions(name))}


def missing(target: str, versions: Versions = installed_here, *, to_write: bool = True) -> str | None:
    """None if the target can be used, or else a sentence that says what to install."""
    if target == "tfjs":
        if shutil.which("node"):
            return None
        return (
            "The tfjs target is checked in TF.js, which needs Node.js 18 or later, and there is no node on the PATH. "
            "Get it from nodejs.org, or with: apt install nodejs npm"
        )
    if not (absent := [name for name in _packages(target, versions, to_write) if not versions(name)]):
        return None
    package = "coldchain" if to_write else distribution(versions)  # the extras of coldchain-skinny have no writers
    advice = f"The {target} target needs {', '.join(absent)}. Install with: pip install '{package}[{target}]'"
    return _FRAMEWORKS.get(absent[0], advice)


def missing_quantizer(target: str, precision: str) -> str | None:
    """Like `missing`, for what a lower precision needs beyond its target."""
    absent = [name for name in TARGETS[target].quantizer_packages if "int8" in precision and not installed_here(name)]
    advice = f"{target}-{precision} needs {', '.join(absent)}. Install with: pip install 'coldchain[{target}]'"
    return advice if absent else None


def require_usable(recipe: Recipe) -> None:
    """Refuse, before any slow work, a recipe whose targets are not installed or come in none of its precisions."""
    for name in recipe.wanted_targets():
        if name in recipe.targets and (reason := missing(name)):
            raise MissingExtra(reason)
    for precision in recipe.precisions:
        alone = recipe.model_copy(update={"precisions": (precision,)})
        if not any(map(alone.wanted_precisions, recipe.wanted_targets())):
            flags = [f"--target {name}" for name in TARGETS if alone.wanted_precisions(name)]
            wanted = "8 bits or bfloat16" if precision == AUTO else precision
            raise UsageError(f"None of the targets comes in {wanted}. Add {' or '.join(flags)}.")
        for name in TARGETS.keys() & recipe.targets:
            if precision in TARGETS[name].precisions and (reason := missing_quantizer(name, precision)):
                raise MissingExtra(reason)
    if (recipe.metric or recipe.label_output) and not recipe.label:
        raise UsageError("--metric and --label-output need --label, the samples' column or key that holds labels.")
    if recipe.label and not recipe.samples:
        raise UsageError("--label names a column or key of the samples. Pass them with --samples.")
    if recipe.serve not in (None, FASTEST):
        target, _, precision = str(recipe.serve).partition("-")
        absent = [f"--target {target}"] * (target not in ("graphdef", *recipe.wanted_targets()))
        absent += [f"--precision {precision}"] * (precision not in ("", *recipe.precisions))
        if absent:
            raise UsageError(f"The recipe serves {recipe.serve}, and does not write it. Add {' and '.join(absent)}.")


def core_versions(versions: Versions = installed_here) -> dict[str, str]:
    """The versions of the packages that every build uses. tf-keras is needed only for some sources."""
    if reason := missing("graphdef", versions):
        raise MissingExtra(reason)
    names = ("python", "coldchain", *_packages("graphdef", versions), "keras", "tf-keras", "numpy")
    found = {name: coldchain_version(versions) if name == "coldchain" else versions(name) for name in names}
    return {name: version for name, version in found.items() if version}


def training_versions(python: Path) -> dict[str, str]:
    """The versions of what decides a source's answers in another environment."""
    versions = installed_in(python, SOURCE_ENVIRONMENT)
    if missing("graphdef", versions):
        raise UsageError(f"{SOURCE_ENVIRONMENT} {python} has no TensorFlow. Name one that loads the model.")
    names = ("python", *_packages("graphdef", versions), "keras", "tf-keras", "numpy", "mlflow-skinny")
    return {name.removesuffix("-skinny"): version for name in names if (version := versions(name))}


@contextmanager
def reporting_missing_frameworks() -> Iterator[None]:
    """Raise `MissingExtra` where TensorFlow, Keras or something that they need cannot be imported."""
    try:
        yield
    except ImportError as error:
        advice = _FRAMEWORKS.get(error.name or "") if isinstance(error, ModuleNotFoundError) else None
        cause = str(error).strip().splitlines()[-1]
        raise MissingExtra(advice or f"A package is missing or damaged: {cause}. Install Coldchain again.") from error


def _packages(target: str, versions: Versions, to_write: bool = True) -> list[str]:
    """The runtime's package, under the name that it is installed by, and the writer's."""
    names = TARGETS[target].runtime_packages
    runtime = [name for name in names if versions(name)][:1] or names[:1]
    return [*runtime, *(TARGETS[target].writer_packages if to_write else ())]
