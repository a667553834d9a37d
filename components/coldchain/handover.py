"""Passing a work folder from stage to stage through the store, for workers that share no disk.

Each attempt has its own prefix under `staging/`. Files there are named by their digest, and so is the list of them,
so one digest in the ticket vouches for the whole folder and a retried stage never collides with itself.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from coldchain import pipeline
from coldchain.job import Work
from coldchain.recipe import Recipe
from coldchain.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.digests import FileDigests, folder_digests
from coldchain_registry.errors import VerificationFailed
from coldchain_registry.exports import read_record
from coldchain_registry.kept_sources import fetch_source
from coldchain_registry.model_uri import ModelUri
from coldchain_registry.publish import Export, register
from coldchain_registry.store import Store


class Ticket(Record):
    """What one stage tells the next. It is small, and holds nothing secret."""

    attempt: str
    key: str
    source: str
    listing: str | None
    """The digest of the list of staged files, or None if the export is committed and there is nothing to build."""

    @property
    def prefix(self) -> str:
        return f"staging/{self.attempt}"


def pull(
    services: Services, uri: str, override: Recipe | None = None, airflow: Mapping[str, str] | None = None
) -> Ticket:
    with _work() as work:
        job = pipeline.pull(services, work, ModelUri.parse(uri), override, airflow)
        assert job.key and job.invocation
        ticket = Ticket(attempt=job.invocation.id, key=job.key, source=job.source.uri, listing=None)
        return ticket if pipeline.is_committed(services, job) else _stage(services.store, work, ticket, {})


def build(services: Services, ticket: Ticket, stage: str) -> Ticket:
    """Run one of freeze, convert and check."""
    if ticket.listing is None:
        return ticket
    with _work() as work:
        staged = _unstage(services.store, work, ticket)
        if stage == "freeze":
            fetch_source(services.store, work.job().source.digest, work.source)
        pipeline.build(services, work, [stage])
        return _stage(services.store, work, ticket, staged)


def publish(services: Services, ticket: Ticket) -> Export:
    if record := read_record(services.store, ticket.key):  # an earlier try may have got as far as cleaning up
        export = register(services.registry, record)
    else:
        with _work() as work:
            _unstage(services.store, work, ticket)
            export = pipeline.publish(services, work)
    discard(services, ticket)
    return export


def discard(services: Services, ticket: Ticket) -> None:
    """Delete an attempt's staged files, among which are the user's samples."""
    services.store.delete_below(ticket.prefix)


@contextmanager
def _work() -> Iterator[Work]:
    with tempfile.TemporaryDirectory(prefix="coldchain-") as folder:
        yield Work(Path(folder))


def _stage(store: Store, work: Work, ticket: Ticket, staged: FileDigests) -> Ticket:
    files = {name: digest for name, digest in folder_digests(work.folder).items() if not name.startswith("source/")}
    for name, digest in files.items():
        if staged.get(name) != digest:
            store.upload_file(f"{ticket.prefix}/{digest}", work.folder / name, digest)
    listing = json.dumps(files).encode()
    digest = hashlib.sha256(listing).hexdigest()
    store.claim(f"{ticket.prefix}/{digest}", listing)
    return ticket.model_copy(update={"listing": digest})


def _unstage(store: Store, work: Work, ticket: Ticket) -> FileDigests:
    key = f"{ticket.prefix}/{ticket.listing}"
    listing = b"".join(store.chunks(key))
    if hashlib.sha256(listing).hexdigest() != ticket.listing:
        raise VerificationFailed(f"{store.url(key)} was changed after it was stored.")
    files: FileDigests = json.loads(listing)
    for name, digest in files.items():
        store.download_file(f"{ticket.prefix}/{digest}", work.folder, name, digest)
    return files
