"""Finding the interpreter that `--source-env` names, or making the one that a model was logged with."""

import os
import re
from functools import partial
from pathlib import Path

import yaml

from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.compiler.sources.safety import needs_trust
from coldchain.config.recipe import Recipe
from coldchain.config.recipe.source import LOGGED
from coldchain.config.requirements import SOURCE_ENVIRONMENT
from coldchain.isolation.environments import UvFailed, cached_environment, uv
from coldchain.isolation.interpreters import find_interpreter
from coldchain.isolation.variables import child_environment
from coldchain_registry.bundle.digests import file_digest, json_digest
from coldchain_registry.errors import Refused, UsageError

_NO_SOLUTION = 1  # uv's exit status; an index that does not answer gives 2
_INSTEAD = "Make an environment that loads it, and pass --source-env PYTHON."


def training_python(recipe: Recipe, logged: MlflowModel | None) -> Path:
    assert recipe.source_env
    if recipe.source_env != LOGGED:
        return find_interpreter(recipe.source_env, SOURCE_ENVIRONMENT)
    if logged is None:
        raise UsageError("--source-env logged is for a model that MLflow logged. Name an interpreter instead.")
    if not recipe.trust_source:
        raise needs_trust("--source-env logged installs the packages that the model names, which runs their code")
    if not (logged.python and (logged.folder / "requirements.txt").is_file()):
        raise Refused(f"it was logged without its Python version or its requirements.txt.\n  {_INSTEAD}")
    # Requirements may refer to constraints, to other lists and to wheels that were logged with them.
    files = sorted([*logged.folder.glob("*.txt"), *logged.folder.rglob("*.whl")])
    digests = {str(file.relative_to(logged.folder)): file_digest(file) for file in files}
    digest = json_digest([_setuptools(logged), digests])
    what = f"the logged environment, with Python {logged.python},"
    return cached_environment(f"source-{logged.python}-{digest[:16]}", what, partial(_make, logged))


def _make(logged: MlflowModel, folder: Path) -> None:
    variables = child_environment(folder)
    # MLflow gets its own interpreters from pyenv, where uv does not look.
    pyenv = Path(variables.get("PYENV_ROOT") or Path.home() / ".pyenv").glob(f"versions/{logged.python}.*/bin")
    variables["PATH"] = os.pathsep.join([*map(str, sorted(pyenv)), variables.get("PATH", "")])
    uv("venv", "--no-project", "--python", str(logged.python), folder, folder=folder.parent, variables=variables)
    install = partial(
        uv, "pip", "install", "--python", folder, "--requirement", "requirements.txt", *_setuptools(logged)
    )
    try:
        install("--dry-run", folder=logged.folder, variables=variables)
    except UvFailed as error:
        if error.status != _NO_SOLUTION:
            raise
        raise Refused(f"its logged requirements cannot be installed. uv says:\n{error}\n  {_INSTEAD}") from error
    install(folder=logged.folder, variables=variables)


def _setuptools(logged: MlflowModel) -> list[str]:
    """The setuptools that it was logged with. Older packages import a part of it that newer versions lack."""
    try:
        listed = yaml.safe_load((logged.folder / "python_env.yaml").read_bytes())["build_dependencies"]
        return [item for item in listed if re.fullmatch(r"setuptools==[\w.]+", item)] or ["setuptools<80"]
    except (OSError, yaml.YAMLError, TypeError, LookupError):
        return ["setuptools<80"]
