"""`compare`: do these model files compute what that source does?"""

from collections.abc import Mapping
from pathlib import Path

from coldchain import builder
from coldchain.config.recipe import Recipe
from coldchain.config.settings import Config
from coldchain.workflows.local import local_work
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Checks, Manifest
from coldchain_registry.errors import UsageError

# What says which part of the source a bundle is. Trust and tolerances are never taken from the thing under test.
_INHERITED = ("signature", "tags", "inputs", "outputs", "pins", "explicit_state", "targets", "split")


def compare(
    source: str | Path,
    model: str | Path,
    recipe: Recipe | None = None,
    *,
    match: Mapping[str, str] | None = None,
    name: str | None = None,
    config: Config = None,
) -> Checks:
    """Run `source` and the files in `model` as they are now on the same probes, and judge the numbers.

    `model` is a bundle's folder, or a `.pb`, `.onnx` or `.tflite` file made by any tool. For such a file, `match` gives
    its name for those of the source's inputs and outputs that cannot be told otherwise. A difference raises nothing:
    the result's `verdict` is then "fail". TensorFlow runs in this process, unless there is another `builder`.
    """
    path = Path(model).expanduser()
    if not path.exists():
        raise UsageError(f"There is no bundle or file at {path}.")
    built = Manifest.read(path).recipe if path.is_dir() else {}
    if path.is_dir() and match:
        raise UsageError("--match is for a lone file. A bundle keeps the source's names.")
    services = Services(config)
    with local_work(source, recipe, services, name) as work:
        job = work.job()
        for key in ("graft", "pre_graft"):
            if key in built and not getattr(job.recipe, key):
                flag = f"--{key.replace('_', '-')}"
                raise UsageError(f"{path} was built with {flag}. Pass the same {flag}, with its inputs and parameters.")
        inherited = Recipe.of(
            **{key: built[key] for key in _INHERITED if key in built and not getattr(job.recipe, key)}
        )
        work.save_job(job.model_copy(update={"recipe": job.recipe.overridden_by(inherited)}))
        machine = services.settings.machine()
        return builder.call(machine, builder.compare, work.folder, path, dict(match or {}), machine, what="Comparing")
