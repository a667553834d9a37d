"""The metrics that an export is judged by."""

from contextlib import suppress

from coldchain_registry.bundle import SourceInfo, TrainingRun
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.publish.kept_sources import source_files
from coldchain_registry.publish.registry import Registry
from coldchain_registry.store import Store


def gated_training(registry: Registry, source: SourceInfo) -> TrainingRun | None:
    """The signed metrics, which nobody can edit, and any that were logged for the model after the export.

    A bundle that does not count the run's other models was signed with the run's last values, whoever's they were.
    Those are used only if the run has no other model.
    """
    from coldchain_registry.mlflow.training import read_training  # MLflow takes seconds to import

    if (signed := source.training) is None:
        return None
    counted = signed.other_models is not None
    now = (
        read_training(registry.tracking, signed.run_id, signed.model_id)
        if counted
        else _reread_training(registry, source)
    )
    if now is None:
        return signed
    return now if now.other_models and not counted else now.model_copy(update={"metrics": now.metrics | signed.metrics})


def _reread_training(registry: Registry, source: SourceInfo) -> TrainingRun | None:
    from coldchain_registry.mlflow.training import model_id_in, read_training, training_of

    assert source.training
    tracking, run_id, mlmodel = registry.tracking, source.training.run_id, _kept_mlmodel(registry.store, source.digest)
    version = None
    with suppress(UsageError):  # it was deleted
        version = tracking.resolve(ModelUri(source.name, source.version)) if source.name else None
    if version and version.created_ms == source.created_ms:
        return training_of(tracking, version, mlmodel)
    return read_training(tracking, run_id, model_id_in(mlmodel, run_id))


def _kept_mlmodel(store: Store, digest: str) -> bytes | None:
    with suppress(VerificationFailed):  # the audit reports a damaged copy
        return store.read_verified(f"sources/{digest}/MLmodel", source_files(store, digest).get("MLmodel"))
    return None
