"""`report`: the release record, as one page to hand to an auditor."""

from datetime import UTC, datetime
from pathlib import Path

from coldchain.api.audit import audit
from coldchain.config.settings import Config
from coldchain.pages import require_writable
from coldchain.pages.record import write_record
from coldchain.workflows.services import Services
from coldchain_registry.audit.release_record import ReleaseRecord, release_record
from coldchain_registry.errors import UsageError
from coldchain_registry.promotion.moments import Moment, When


def report(
    name: str,
    output: str | Path | None = None,
    *,
    at: When | None = None,
    since: When | None = None,
    config: Config = None,
) -> ReleaseRecord:
    """Audit the exported model `name`, and return its release record. `output` is the HTML file to write it to.

    It covers the moment `at`, or the period from `since` to `at` or to now, or with neither the whole log. Times are
    as for `history`. The audit's findings are on the page and are not raised: look at `audit.ok`.
    """
    start, end = (None if time is None else Moment.parse(time) for time in (since, at))
    if start and start.time > (now := datetime.now(UTC)):
        raise UsageError(f"The period begins at {start}, and it is only {Moment(now)}.")
    if start and end and start.time > end.time:
        raise UsageError(f"The period begins at {start}, which is after its end at {end}.")
    file, services = None if output is None else require_writable(output), Services(config)
    record = release_record(
        services.registry, name, start, end, lambda heads: audit(name, heads=heads, config=services.settings)
    )
    if file:
        write_record(record, file)
    return record
