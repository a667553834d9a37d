"""What the stages of one build share: a work folder, the job described in it, and the machine that they run on."""

from dataclasses import dataclass
from pathlib import Path

from coldchain.config.recipe import Recipe
from coldchain.config.recipe.source import LOGGED
from coldchain.config.requirements import SOURCE_ENVIRONMENT, core_versions, installed_versions, training_versions
from coldchain.config.targets import TARGETS
from coldchain.isolation.interpreters import Versions, find_interpreter, installed_here
from coldchain_registry.bundle import Record, SourceInfo
from coldchain_registry.publish.provenance import Invocation


class Machine(Record):
    """Settings that may differ from worker to worker, and never change what a bundle is."""

    builder: str | None = None
    """The interpreter that runs TensorFlow, or `auto` to have one made. None leaves that to how we were installed."""
    failures: Path = Path(".coldchain/failures")
    """Where the input that a check failed on is kept."""
    tfjs_packages: Path | None = None
    """A folder whose node_modules holds TF.js, for workers that cannot install it."""
    time_limit_seconds: float = 3600
    """For a whole build. One converter or runtime gets half, so that a build can outlast one that hangs."""


class Job(Record):
    """Paths are relative to the work folder, or absolute if the job never leaves this machine."""

    source: SourceInfo
    source_path: Path
    recipe: Recipe
    recipe_record: dict[str, object]
    name: str | None = None
    key: str | None = None
    invocation: Invocation | None = None
    toolchain: dict[str, str] | None = None
    """The versions that went into `key`, and that every stage's worker must therefore have."""


@dataclass(frozen=True)
class Work:
    """The folder that stages read from and write to."""

    folder: Path

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def frozen(self) -> Path:
        """The frozen graph that the other targets are converted from. It is there only if the recipe has targets."""
        return self.folder / "frozen"

    @property
    def reference(self) -> Path:
        """Every probe with the source's outputs. It holds the user's samples, so it is not part of the bundle."""
        return self.folder / "reference.npz"

    def save_job(self, job: Job) -> None:
        (self.folder / "job.json").write_text(job.model_dump_json(), encoding="utf-8")

    def stored_job(self) -> Job:
        return Job.model_validate_json((self.folder / "job.json").read_bytes())

    def job(self) -> Job:
        """The job, with its paths made absolute."""
        job = self.stored_job()
        recipe = job.recipe.with_files({role: self.folder / path for role, path in job.recipe.files().items()})
        return job.model_copy(update={"source_path": self.folder / job.source_path, "recipe": recipe})


def toolchain(recipe: Recipe, versions: Versions = installed_here) -> dict[str, str]:
    """The versions of what builds a bundle, found without importing any of it."""
    found = core_versions(versions)
    for target in recipe.wanted_targets():
        found |= installed_versions(target, versions)
        if any("int8" in precision for precision in recipe.wanted_precisions(target)):
            found |= {name: version for name in TARGETS[target].quantizer_packages if (version := versions(name))}
    if recipe.source_env and recipe.source_env != LOGGED:  # what was logged is part of the source
        theirs = training_versions(find_interpreter(recipe.source_env, SOURCE_ENVIRONMENT))
        found |= {f"source {name}": version for name, version in theirs.items()}
    return found
