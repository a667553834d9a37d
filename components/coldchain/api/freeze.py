"""`freeze`: a checked bundle from any source, with no registry."""

import shutil
from pathlib import Path

from coldchain import builder
from coldchain.config.recipe import Recipe
from coldchain.config.settings import Config
from coldchain.workflows.local import local_work
from coldchain.workflows.services import Services
from coldchain.workflows.stages import BUILD_STAGES
from coldchain_registry.bundle import Bundle
from coldchain_registry.bundle.folders import bundle_folder
from coldchain_registry.shortages import reporting_shortages


def freeze(
    source: str | Path,
    output: str | Path,
    recipe: Recipe | None = None,
    *,
    name: str | None = None,
    config: Config = None,
) -> Bundle:
    """Freeze, optimize, convert and check `source`, and write an unsigned bundle to the folder `output`.

    `source` is a model's path, a Hub URL or a `models:/` or `runs:/` URI. `name` is the model whose recipe applies.
    TensorFlow runs in this process, unless there is
    another `builder`.
    Raises `Refused` if the model cannot be frozen and `CheckFailed` if the result differs from it;
    `output` is then left as it was.
    """
    services = Services(config)
    machine = services.settings.machine()
    with bundle_folder(Path(output)) as folder, local_work(source, recipe, services, name) as work:
        builder.call(machine, builder.build, work.folder, BUILD_STAGES, machine, what="Freezing the model")
        # `move` keeps only the text of an OSError that it meets in a folder.
        copy = reporting_shortages(output)(shutil.copy2)
        with reporting_shortages(output):
            for entry in work.bundle.iterdir():
                shutil.move(entry, folder, copy)
    return Bundle.read(Path(output))
