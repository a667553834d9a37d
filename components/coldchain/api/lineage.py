"""`lineage`: where a model came from, and what became of it."""

from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.audit.lineage import Lineage, trace
from coldchain_registry.audit.past_lineage import trace_at
from coldchain_registry.promotion.moments import Moment, When


def lineage(subject: str | Path, *, at: When | None = None, config: Config = None) -> Lineage:
    """Trace an export back to its training run and on to its promotions.

    `subject` is an export's `models:/` URI, a bundle's folder, or one file of a bundle under any name. Given the URI
    of a source version, or `runs:/ID`, the result lists the exports that came from it.
    With `at`, a time as for `history`, an alias means its holder then, and what came later is left out.
    Raises `VerificationFailed` for a file that no export holds, or a bundle that is not as it was signed.
    """
    moment, registry = None if at is None else Moment.parse(at), Services(config).registry
    return trace_at(registry, str(subject), moment) if moment else trace(registry, str(subject))
