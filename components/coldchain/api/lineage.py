"""`lineage`: where a model came from, and what became of it."""

from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.audit.lineage import Lineage, trace


def lineage(subject: str | Path, *, config: Config = None) -> Lineage:
    """Trace an export back to its training run and on to its promotions.

    `subject` is an export's `models:/` URI, a bundle's folder, or one file of a bundle under any name. Given the URI
    of a source version, or `runs:/ID`, the result lists the exports that came from it.
    Raises `VerificationFailed` for a file that no export holds, or a bundle that is not as it was signed.
    """
    return trace(Services(config).registry, str(subject))
