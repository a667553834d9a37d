"""Evaluating exports: fetch the labelled file, and have the builder run verified bundles on it."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from coldchain.builder.evaluation import measure_isolated
from coldchain.config.evaluation import EvaluationJob, Measured, Subject
from coldchain.config.settings import Settings
from coldchain.workflows.services import Services
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.evaluation.figures import Evaluation
from coldchain_registry.promotion.evaluation.gate import Evaluator
from coldchain_registry.promotion.evaluation.options import EvaluationOptions, EvaluationPolicy
from coldchain_registry.promotion.policy import served_variant
from coldchain_registry.publish.publishing import registered_versions
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import StoredBundle, fetch_bundle
from coldchain_registry.shortages import reporting_shortages
from coldchain_registry.store import MissingObject, open_store
from coldchain_registry.store.base import CHUNK_BYTES


def measure(
    settings: Settings,
    options: EvaluationOptions,
    metrics: Mapping[str, str | None],
    candidate: Subject,
    baseline: Subject | None,
    *,
    folder: Path,
    gate: bool = False,
    plots: bool = False,
) -> Measured:
    """The data and the files of the user's metrics are relative to `folder`."""
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        name = Path(options.data).name
        copy, hasher = Path(scratch, name if name.strip(".") else "data"), hashlib.sha256()
        with reporting_shortages(copy), copy.open("wb") as stream:  # so that the digest is of the bytes that are judged
            for chunk in _chunks(settings, options.data, folder):
                hasher.update(chunk)
                stream.write(chunk)
        job = EvaluationJob(
            options=EvaluationOptions(**{key: getattr(options, key) for key in EvaluationOptions.model_fields}),
            data=copy,
            data_digest=hasher.hexdigest(),
            metrics={name: text and str(folder / Path(text).expanduser()) for name, text in metrics.items()},
            candidate=candidate,
            baseline=baseline,
            baseline_may_fail=gate,
            plots=plots,
        )
        return measure_isolated(job, settings.machine())


def evaluator(services: Services) -> Evaluator:
    """What the gate `evaluation` runs models with."""
    return partial(_for_gate, services)


def _for_gate(
    services: Services, policy: EvaluationPolicy, candidate: StoredBundle, holder: StoredBundle | None, variant: str
) -> Evaluation:
    registry, settings, baseline, problem = services.registry, services.settings, None, None
    with tempfile.TemporaryDirectory(prefix="coldchain-") as scratch:
        ours = _fetched(registry, candidate, variant, Path(scratch, "candidate"))
        if holder:
            theirs = variant if variant in holder.manifest.variants else served_variant(holder.manifest)
            try:
                baseline = _fetched(registry, holder, theirs, Path(scratch, "holder"))
            except VerificationFailed as error:  # a damaged holder must remain replaceable
                problem = str(error)
        metrics = {name: bounds.function for name, bounds in policy.metrics.items()}
        found = measure(settings, policy, metrics, ours, baseline, folder=settings.folder, gate=True).evaluation
    return found.model_copy(update={"baseline_problem": problem}) if problem else found


def _fetched(registry: Registry, bundle: StoredBundle, variant: str, folder: Path) -> Subject:
    record = bundle.record
    fetch_bundle(registry, record, folder)
    versions = registered_versions(registry, record.name, record.key, record.digest)
    uri = str(ModelUri(record.name, versions[0].number)) if versions else f"bundle {record.digest[:16]}"
    return Subject(uri=uri, folder=folder, digest=record.digest, variant=variant)


def _chunks(settings: Settings, data: str, folder: Path) -> Iterator[bytes]:
    if data.startswith("s3://"):
        bucket, _, key = data.removeprefix("s3://").partition("/")
        try:
            yield from open_store(f"s3://{bucket}", settings.connections.s3).chunks(key)
        except MissingObject as error:
            raise UsageError(f"The labelled data {data} does not exist.") from error
        except VerificationFailed as error:
            raise UsageError(f"The labelled data {data} is not one object. Write s3://BUCKET/KEY.") from error
    elif "://" in data:
        raise UsageError(f"The labelled data {data.partition('://')[0]}://... is neither a file nor s3://BUCKET/KEY.")
    else:
        path = folder / Path(data).expanduser()
        try:
            with path.open("rb") as stream:
                yield from iter(partial(stream.read, CHUNK_BYTES), b"")
        except OSError as error:
            raise UsageError(f"Cannot read the labelled data {path}: {error.strerror}.") from error
