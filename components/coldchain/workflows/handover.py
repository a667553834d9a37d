"""Passing a work folder from stage to stage through the store, for workers that share no disk.

Each attempt has its own prefix under `staging/`. Files there are named by their digest, and so is the list of them,
so one digest in the ticket vouches for the whole folder and a retried stage never collides with itself.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from coldchain.config.job import Work
from coldchain.config.recipe import Recipe
from coldchain.workflows import pipeline
from coldchain.workflows.lineage_steps import announce_export
from coldchain.workflows.services import Services
from coldchain.workflows.stages import STAGES
from coldchain_registry.audit.leftovers import SOURCE_IN_USE
from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import FileDigests, folder_digests
from coldchain_registry.errors import CheckFailed, ColdchainError, Refused, UsageError
from coldchain_registry.mlflow.model_uri import parse_source
from coldchain_registry.publish.exports import read_record
from coldchain_registry.publish.kept_sources import fetch_source
from coldchain_registry.publish.publishing import Export, register
from coldchain_registry.reconcile.status_tags import Attempt
from coldchain_registry.store import MissingObject, Store


class Ticket(Record):
    """What one stage tells the next. It is small, and holds nothing secret."""

    id: str
    attempt: Attempt
    key: str | None
    """None until the first build stage, if the worker that pulled has no builder."""
    listing: str | None
    """The digest of the list of staged files, or None if the export is committed and there is nothing to build."""

    @property
    def prefix(self) -> str:
        return f"staging/{self.id}"


def pull(
    services: Services,
    uri: str,
    override: Recipe | None = None,
    airflow: Mapping[str, str] | None = None,
    *,
    name: str | None = None,
    has_builder: bool = True,
) -> Ticket:
    attempt = pipeline.attempt_at(services, parse_source(uri), override, name)
    with attempt.recording_failure(lambda: services.tracking), pipeline.scratch_work() as work:
        job = pipeline.pull(services, work, attempt.uri, override, airflow, name=name, has_builder=has_builder)
        assert job.invocation
        ticket = Ticket(id=job.invocation.id, attempt=attempt, key=job.key, listing=None)
        if pipeline.is_committed(services, job):
            return ticket
        try:
            services.store.claim(f"{ticket.prefix}/{SOURCE_IN_USE}{job.source.digest}", b"")
            return _upload(services.store, work, ticket, {})
        except BaseException:  # another try gets another prefix
            discard(services.store, ticket)
            raise


def build(services: Services, ticket: Ticket, stage: str) -> Ticket:
    """Run one of the build stages."""
    if ticket.listing is None:
        return ticket
    with ticket.attempt.recording_failure(lambda: services.tracking), pipeline.scratch_work() as work:
        staged = _download(services.store, work, ticket)
        if ticket.key is None:
            job = pipeline.add_key(services, work)
            ticket = ticket.model_copy(update={"key": job.key})
            if pipeline.is_committed(services, job):
                return ticket.model_copy(update={"listing": None})
        recipe = work.job().recipe
        if STAGES[stage].only_for_variants and not (recipe.wanted_targets() or recipe.precisions):
            return ticket  # a child would spend seconds importing TensorFlow to find nothing to do
        if STAGES[stage].reads_source:
            fetch_source(services.store, work.job().source.digest, work.source)
        try:
            pipeline.build(services, work, [stage])
        except (Refused, CheckFailed):
            discard(services.store, ticket)
            raise
        return _upload(services.store, work, ticket, staged)


def publish(services: Services, ticket: Ticket) -> Export:
    started = datetime.now(UTC)
    with ticket.attempt.recording_failure(lambda: services.tracking), pipeline.scratch_work() as work:
        assert ticket.key, "a build stage comes first"
        if record := read_record(services.store, ticket.key):  # an earlier try may have got as far as cleaning up
            export = register(services.registry, record)
        else:
            _download(services.store, work, ticket)
            export = pipeline.publish(services, work)
    ticket.attempt.succeeded(services.tracking, export.key)
    discard(services.store, ticket)
    announce_export(services, export, started)
    return export


def discard(store: Store, ticket: Ticket) -> None:
    """Delete an attempt's staged files, among which are the user's samples."""
    with suppress(ColdchainError):  # gc removes what this leaves
        store.delete_below(ticket.prefix)


def _upload(store: Store, work: Work, ticket: Ticket, staged: FileDigests) -> Ticket:
    files = {name: digest for name, digest in folder_digests(work.folder).items() if not name.startswith("source/")}
    for name, digest in files.items():
        if staged.get(name) != digest:
            store.upload_file(f"{ticket.prefix}/{digest}", work.folder / name, digest)
    listing = json.dumps(files).encode()
    digest = hashlib.sha256(listing).hexdigest()
    store.claim(f"{ticket.prefix}/{digest}", listing)
    return ticket.model_copy(update={"listing": digest})


def _download(store: Store, work: Work, ticket: Ticket) -> FileDigests:
    try:
        files: FileDigests = json.loads(store.read_verified(f"{ticket.prefix}/{ticket.listing}", ticket.listing))
    except MissingObject as error:
        raise UsageError(
            f"The files that were staged for {ticket.attempt.uri} have been removed, as they are after a failure. "
            "Start again from the task pull."
        ) from error
    for name, digest in files.items():
        store.download_file(f"{ticket.prefix}/{digest}", work.folder, name, digest)
    return files
