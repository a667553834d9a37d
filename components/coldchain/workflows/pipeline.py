"""The steps that run the table in `stages`. Each goes from files to files in a work folder."""

import logging
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from coldchain import builder
from coldchain.config.job import Job, Work
from coldchain.config.recipe import Recipe
from coldchain.isolation.interpreters import coldchain_version
from coldchain.workflows.lineage_steps import announce_export, announcing_failure
from coldchain.workflows.local import recipe_for
from coldchain.workflows.mlflow_model import write_mlflow_model
from coldchain.workflows.services import Services
from coldchain.workflows.stages import BUILD_STAGES
from coldchain_registry.bundle import Manifest, SourceInfo
from coldchain_registry.bundle.digests import folder_digests, json_digest
from coldchain_registry.errors import Refused, Unavailable
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri, SourceUri, export_name
from coldchain_registry.publish import exports
from coldchain_registry.publish.kept_sources import keep_source
from coldchain_registry.publish.provenance import Invocation
from coldchain_registry.publish.publishing import Export, commit, register
from coldchain_registry.publish.stored_bundle import usable_key
from coldchain_registry.reconcile.status_tags import Attempt

log = logging.getLogger(__name__)


def attempt_at(services: Services, uri: SourceUri, override: Recipe | None, name: str | None = None) -> Attempt:
    """An attempt at the version that `uri` names now. An alias that moves later does not affect it."""
    name = export_name(uri, name)
    if not isinstance(uri, ModelUri):
        return Attempt(name=str(uri), source=None, recipe=None, export_as=name)
    own_recipe = override is None or not override.model_fields_set
    version = services.tracking.resolve(uri)
    attempt = Attempt.at(version, services.settings.watch(uri.name).build_text if own_recipe else None)
    return attempt if name == uri.name else attempt.model_copy(update={"export_as": name})


def run(services: Services, attempt: Attempt, override: Recipe | None = None) -> Export:
    """Run every stage in one work folder."""
    started, name = datetime.now(UTC), export_name(attempt.uri, attempt.export_as) + EXPORT_SUFFIX
    with announcing_failure(services, f"export.{name}"), scratch_work() as work:
        job = pull(services, work, attempt.uri, override, name=attempt.export_as)
        if not is_committed(services, job):
            build(services, work)
            if json_digest(files := folder_digests(work.source)) == job.source.digest:
                keep_source(services.store, work.source, files)  # again, since gc may have taken an older copy
        export = publish(services, work)
    attempt.succeeded(services.tracking, export.key)
    announce_export(services, export, started)
    return export


@contextmanager
def scratch_work() -> Iterator[Work]:
    with tempfile.TemporaryDirectory(prefix="coldchain-") as folder:
        yield Work(Path(folder))


def pull(
    services: Services,
    work: Work,
    uri: SourceUri,
    override: Recipe | None = None,
    airflow: Mapping[str, str] | None = None,
    *,
    name: str | None = None,
    has_builder: bool = True,
) -> Job:
    """Download and keep the source, and describe the job. Without a builder to ask, it has no export key yet."""
    from coldchain_registry.mlflow.sources import find_source  # MLflow takes seconds to import
    from coldchain_registry.mlflow.training import training_of

    started = datetime.now(UTC)
    recipe = _copied_into(work, recipe_for(services.settings, uri, name, override))
    versions = builder.toolchain(services.settings.machine(), recipe) if has_builder else None
    log.info("Pulling %s", uri)
    found = find_source(services.tracking, uri)
    version = found if isinstance(found, Version) else None
    if version and exports.KEY_TAG in version.tags:
        raise Refused(
            f"{version.uri} is itself an export, of {version.tags.get(exports.SOURCE_TAG)}. Export that instead."
        )
    services.store.require_reachable()  # the source is often on the same server, and MLflow would wait for minutes
    services.tracking.download(found, work.source)
    files = folder_digests(work.source)
    mlmodel = (work.source / "MLmodel").read_bytes() if "MLmodel" in files else None
    source = SourceInfo(
        uri=found.uri,
        digest=json_digest(files),
        name=version.name if version else None,
        version=version.number if version else None,
        created_ms=version.created_ms if version else None,
        training=training_of(services.tracking, found, mlmodel),
    )
    keep_source(services.store, work.source, files)
    job = Job(
        source=source,
        source_path=work.source.relative_to(work.folder),
        recipe=recipe.with_files({role: path.relative_to(work.folder) for role, path in recipe.files().items()}),
        recipe_record=recipe.record(),
        name=export_name(uri, name) + EXPORT_SUFFIX,
        invocation=Invocation(id=uuid.uuid4().hex, started=started, airflow=dict(airflow or {})),
    )
    work.save_job(job := _with_key(services, job, versions) if versions else job)
    return job


def add_key(services: Services, work: Work) -> Job:
    """Give a job that was pulled without a builder its export key, from the builder of this worker."""
    job = work.stored_job()
    work.save_job(job := _with_key(services, job, builder.toolchain(services.settings.machine(), work.job().recipe)))
    return job


def _with_key(services: Services, job: Job, versions: dict[str, str]) -> Job:
    source = job.source
    identity = [source.name, source.version, source.created_ms, source.digest]  # a recreated model reuses numbers
    if job.name != f"{source.name}{EXPORT_SUFFIX}" or not source.name:
        identity += [source.uri, job.name]
    key = json_digest({"source": identity, "recipe": job.recipe_record, "toolchain": versions})
    key = usable_key(services.store, services.keyless_trust(), key)
    return job.model_copy(update={"key": key, "toolchain": versions})


def is_committed(services: Services, job: Job) -> bool:
    """Whether this export is in the store already, so that only registration can be left to do."""
    return job.key is not None and exports.read_record(services.store, job.key) is not None


def build(services: Services, work: Work, stages: Sequence[str] = BUILD_STAGES) -> None:
    """Freeze, convert and check, or some of them, in a child process that holds no secrets."""
    job, machine = work.job(), services.settings.machine()
    if job.toolchain:
        _require_same(job, job.toolchain, builder.toolchain(machine, job.recipe))
    builder.build_isolated(work, stages, machine)


def publish(services: Services, work: Work) -> Export:
    """Sign and commit the bundle unless its key is committed, then register it."""
    job = work.job()
    assert job.key and job.invocation, "only a pulled job can be published"
    record = exports.read_record(services.store, job.key)
    if record is None:
        if job.toolchain:  # the bundle's MLflow loader is written from our own code
            _require_same(job, {"coldchain": job.toolchain["coldchain"]}, {"coldchain": str(coldchain_version())})
        log.info("Signing and storing the bundle")
        write_mlflow_model(work.bundle, Manifest.read(work.bundle))
        record = commit(services.store, work.bundle, job.key, services.signer, job.invocation)
    log.info("Registering %s", record.name)
    return register(services.registry, record)


def _require_same(job: Job, pulled: Mapping[str, str], here: Mapping[str, str]) -> None:
    """Raise `Unavailable` unless this worker has the export key's toolchain. A retry may reach one that has."""
    differences = [
        f"{name} is {here.get(name, 'absent')} here, and was {pulled.get(name, 'absent')} there"
        for name in sorted({*pulled, *here})
        if pulled.get(name) != here.get(name)
    ]
    if differences:
        raise Unavailable(
            f"This worker's toolchain is not that of the one that pulled {job.source.uri}: {'; '.join(differences)}.\n"
            "  Install the same versions on every worker, and export again."
        )


def _copied_into(work: Work, recipe: Recipe) -> Recipe:
    """Copy the user's files, so that the ones hashed into the key are the ones that every stage reads."""
    recipe.require_files()
    copies: dict[str, Path] = {}
    for role, path in recipe.files().items():
        copies[role] = work.folder / "recipe" / role / path.name
        copies[role].parent.mkdir(parents=True)
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copies[role])
    return recipe.with_files(copies)
