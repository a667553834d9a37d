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
from coldchain.workflows.lineage_steps import announce_export
from coldchain.workflows.mlflow_model import write_mlflow_model
from coldchain.workflows.services import Services
from coldchain.workflows.stages import BUILD_STAGES
from coldchain_registry.bundle import Manifest, SourceInfo
from coldchain_registry.bundle.digests import folder_digests, json_digest
from coldchain_registry.errors import Refused, Unavailable
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri
from coldchain_registry.publish import exports
from coldchain_registry.publish.kept_sources import keep_source
from coldchain_registry.publish.provenance import Invocation
from coldchain_registry.publish.publishing import Export, commit, register
from coldchain_registry.publish.stored_bundle import usable_key
from coldchain_registry.reconcile.status_tags import Attempt

log = logging.getLogger(__name__)


def attempt_at(services: Services, uri: ModelUri, override: Recipe | None) -> Attempt:
    """An attempt at the version that `uri` names now. An alias that moves later does not affect it."""
    own_recipe = override is None or not override.model_fields_set
    version = services.tracking.resolve(uri)
    return Attempt.at(version, services.settings.watch(uri.name).build_text if own_recipe else None)


def run(services: Services, attempt: Attempt, override: Recipe | None = None) -> Export:
    """Run every stage in one work folder."""
    started = datetime.now(UTC)
    with scratch_work() as work:
        job = pull(services, work, attempt.uri, override)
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
    uri: ModelUri,
    override: Recipe | None = None,
    airflow: Mapping[str, str] | None = None,
) -> Job:
    """Download and keep the source, and describe the job with its export key."""
    from coldchain_registry.mlflow.training import training_of  # MLflow takes seconds to import

    started = datetime.now(UTC)
    recipe = _copied_into(work, services.settings.recipe(uri.name, override))
    versions = builder.toolchain(services.settings.machine(), recipe)
    log.info("Pulling %s", uri)
    version = services.tracking.resolve(uri)
    if exports.KEY_TAG in version.tags:
        raise Refused(
            f"{version.uri} is itself an export, of {version.tags.get(exports.SOURCE_TAG)}. Export that instead."
        )
    services.store.require_reachable()  # the source is often on the same server, and MLflow would wait for minutes
    services.tracking.download(version, work.source)
    files = folder_digests(work.source)
    mlmodel = (work.source / "MLmodel").read_bytes() if "MLmodel" in files else None
    source = SourceInfo(
        uri=version.uri,
        digest=json_digest(files),
        name=version.name,
        version=version.number,
        created_ms=version.created_ms,
        training=training_of(services.tracking, version, mlmodel),
    )
    keep_source(services.store, work.source, files)
    record = recipe.record()
    identity = [source.name, source.version, source.created_ms, source.digest]  # a recreated model reuses numbers
    key = json_digest({"source": identity, "recipe": record, "toolchain": versions})
    key = usable_key(services.store, services.keyless_trust(), key)
    job = Job(
        source=source,
        source_path=work.source.relative_to(work.folder),
        recipe=recipe.with_files({role: path.relative_to(work.folder) for role, path in recipe.files().items()}),
        recipe_record=record,
        name=version.name + EXPORT_SUFFIX,
        key=key,
        toolchain=versions,
        invocation=Invocation(id=uuid.uuid4().hex, started=started, airflow=dict(airflow or {})),
    )
    work.save_job(job)
    return job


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
