"""Where an export came from and what became of it, from signed documents alone; and the exports of a source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress
from pathlib import Path
from typing import Any

from coldchain_registry.bundle import PROVENANCE_FILE, Manifest, Record, SourceInfo, Verdict
from coldchain_registry.bundle.digests import file_digest
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri, SourceUri, parse_source
from coldchain_registry.promotion.aliases import find_record
from coldchain_registry.promotion.log import Log, examine_log
from coldchain_registry.promotion.log_entry import Entry
from coldchain_registry.publish import exports
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.provenance import Invocation, read_invocation
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import is_disowned, read_file, read_manifest, read_signed
from coldchain_registry.signing.signatures import verify_bundle
from coldchain_registry.store import in_parallel


class Trace(Record):
    """One export. What is not known is None, and `gaps` says so in words."""

    name: str | None
    version: int | None = None
    uri: str | None = None
    key: str | None
    bundle: str | None
    signed_by: str | None
    verdict: Verdict
    matched: list[str] = []
    """For a bare file, its names in the bundle."""
    source: SourceInfo
    recipe: dict[str, Any]
    toolchain: dict[str, str]
    built: Invocation | None
    promotions: list[Entry] = []
    """The log entries that gave this export an alias or took one from it."""
    aliases: list[str] = []
    gaps: list[str] = []


class Lineage(Record):
    subject: str
    exports: list[Trace]
    at: datetime | None = None
    later_that_day: list[Entry] = []
    """If `at` was a date alone, the moves of that day, which all came after it."""


def trace(registry: Registry, subject: str) -> Lineage:
    """`subject` is the URI of an export, of a source or of a run, or the path of a bundle or of a file."""
    tracer = _Tracer(registry)
    if subject.startswith("runs:/"):
        traces = tracer.of_run(subject.removeprefix("runs:/").partition("/")[0])
    elif subject.startswith("models:"):
        traces = tracer.of_uri(parse_source(subject))
    elif (path := Path(subject).expanduser()).is_dir():
        traces = [tracer.of_folder(path)]
    else:
        traces = tracer.of_file(path)
    return Lineage(subject=subject, exports=sorted(traces, key=lambda item: (item.name or "", item.version or 0)))


def trace_record(registry: Registry, record: ExportRecord) -> Trace:
    return _Tracer(registry).of_record(record)


class _Tracer:
    """Reads each model's log and versions once, however many of its exports are traced."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.models: dict[str, tuple[Log, dict[str, int]]] = {}

    def of_uri(self, uri: SourceUri) -> list[Trace]:
        if not isinstance(uri, ModelUri):
            return self._of_logged_model(str(uri))
        if uri.name.endswith(EXPORT_SUFFIX) and not self.registry.tracking.model(uri.name + EXPORT_SUFFIX).exists:
            return [self.of_record(find_record(self.registry, uri))]
        records = self._records_of(uri.name)
        try:
            version = self.registry.tracking.resolve(uri)
        except UsageError:  # the exports of a deleted version are still there
            if uri.version and (traces := self._of_sources(records, lambda source: source.uri == str(uri))):
                return traces
            raise
        identity = (version.uri, version.created_ms)
        return self._of_sources(records, lambda source: (source.uri, source.created_ms) == identity)

    def _records_of(self, name: str) -> list[ExportRecord]:
        """The exports under a model's own name, and those that were given another with `--name`."""

        def is_its(record: ExportRecord) -> bool:
            with suppress(VerificationFailed):  # another model's damage is for the audit to report
                return record.name == name + EXPORT_SUFFIX or read_manifest(store, record).source.name == name
            return False

        records = exports.valid_records(store := self.registry.store)
        return list(compress(records, in_parallel(is_its, records)))

    def _of_logged_model(self, uri: str) -> list[Trace]:
        from coldchain_registry.mlflow.sources import find_source  # MLflow takes seconds to import

        def is_it(source: SourceInfo) -> bool:
            return uri in (source.uri, f"models:/{source.training and source.training.model_id}")

        if not (traces := self._of_sources(exports.valid_records(self.registry.store), is_it)):
            find_source(self.registry.tracking, parse_source(uri))  # says if there is no such model
        return traces

    def of_run(self, run_id: str) -> list[Trace]:
        records = exports.valid_records(self.registry.store)
        traces = self._of_sources(records, lambda item: item.training is not None and item.training.run_id == run_id)
        if not traces and not self.registry.tracking.has_run(run_id):
            raise UsageError(f"Neither MLflow nor any export knows the run {run_id!r}.")
        return traces

    def of_file(self, path: Path) -> list[Trace]:
        try:
            digest = file_digest(path)
        except OSError as error:
            raise UsageError(
                f"Cannot read {path}: {error.strerror}. Name a file, a bundle, models:/NAME/VERSION or runs:/ID."
            ) from error
        traces = [
            self.of_record(record).model_copy(update={"matched": names})
            for record in exports.valid_records(self.registry.store)
            if (names := [name for name, other in record.files.items() if other == digest])
        ]
        if not traces:
            raise VerificationFailed(
                f"No export in {self.registry.store.url('')} holds {path} (SHA-256 {digest}).\n"
                "  It was changed, or it was not published to this store."
            )
        return traces

    def of_folder(self, folder: Path) -> Trace:
        bundle = verify_bundle(folder, self.registry.trusted, allow_unsigned=True)
        if bundle.signed_by is None:
            found = _trace(bundle.manifest, bundle.checks.verdict, None, None, None)
            return found.model_copy(update={"gaps": ["it is not signed, so nothing vouches for this", *found.gaps]})
        built = read_invocation((folder / PROVENANCE_FILE).read_bytes())
        return self._completed(_trace(bundle.manifest, bundle.checks.verdict, bundle.digest, bundle.signed_by, built))

    def of_record(self, record: ExportRecord) -> Trace:
        bundle = read_signed(self.registry, record)
        built = read_invocation(read_file(self.registry.store, record, PROVENANCE_FILE))
        return self._completed(_trace(bundle.manifest, bundle.checks.verdict, record.digest, bundle.signed_by, built))

    def _of_sources(self, records: Sequence[ExportRecord], wanted: Callable[[SourceInfo], bool]) -> list[Trace]:
        records = [item for item in records if not is_disowned(self.registry.store, self.registry.trusted, item)]
        sources = in_parallel(lambda record: read_manifest(self.registry.store, record).source, records)
        return [self.of_record(record) for record, source in zip(records, sources, strict=True) if wanted(source)]

    def _completed(self, found: Trace) -> Trace:
        """Add what the registry knows of a signed bundle: its version, and its promotions."""
        name, registry = found.name or "", self.registry
        if name not in self.models:
            groups = exports.by_bundle(registry.tracking.versions(name))
            log, _ = examine_log(registry.store, registry.trusted, name)
            self.models[name] = log, {digest: group[0].number for digest, group in groups.items()}
        log, numbers = self.models[name]
        number = numbers.get(found.bundle or "")
        gaps = [] if number else ["MLflow has no version of this export"]
        gaps += [f"its promotions may be incomplete. {problem}" for problem in log.problems]
        entries = [
            entry
            for entry in log.entries
            if found.bundle in (entry.holder.bundle, entry.previous_holder and entry.previous_holder.bundle)
        ]
        update = {
            "version": number,
            "uri": str(ModelUri(name, number)) if number else None,
            "promotions": entries,
            "aliases": [alias for alias, entry in log.latest().items() if entry.holder.bundle == found.bundle],
            "gaps": found.gaps + gaps,
        }
        return found.model_copy(update=update)


def _trace(
    manifest: Manifest, verdict: Verdict, digest: str | None, signer: str | None, built: Invocation | None
) -> Trace:
    run = manifest.source.training
    facts: dict[str, object] = {"training run": run}
    if run:
        facts = {"git commit": run.git_commit, "datasets": run.datasets}
        facts |= {"parameters": run.parameters, "metrics": run.metrics}
    return Trace(
        name=manifest.name,
        key=manifest.key,
        bundle=digest,
        signed_by=signer,
        verdict=verdict,
        source=manifest.source,
        recipe=manifest.recipe,
        toolchain=manifest.toolchain,
        built=built,
        gaps=[f"no record of its {what}" for what, value in facts.items() if not value],
    )
