"""`report`, the release record."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.maintenance import audit_verdict, count
from coldchain.cli.promoting import At, Name, later_moves
from coldchain.cli.summaries import rows
from coldchain_registry.errors import VerificationFailed


@command("coldchain report digits-frozen --since 2026-01-01 --at 2026-04-01 -o first-quarter.html")
def report(
    name: Name,
    config: Path | None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.html", help="The page.", show_default="NAME-record.html")
    ] = None,
    at: At = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Cover the period from then to --at, or to now.")] = None,
) -> Outcome:
    """Write the release record: what held each alias and why, with an audit."""
    from coldchain.pages.record import period

    file = output or Path(re.sub(r"[^\w-]", "_", name)[:200] + "-record.html")
    record = coldchain.report(name, file, at=at, since=since, config=config)
    pairs: list[tuple[str, object]] = [
        ("covers", period(record)),
        ("holds", f"{count(len(record.timeline), 'move')} of {count(len(record.releases), 'export')}"),
        ("log head", record.head or "none, since nothing has been promoted"),
        ("audit", audit_verdict(record.audit)),
    ]
    shown = rows(f"Wrote {file}", pairs) + later_moves(record.later_that_day)
    return Outcome(record, shown, 0 if record.audit.ok else VerificationFailed.exit_status)
