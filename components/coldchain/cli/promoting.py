"""Commands that move an alias, and the one that tells who did."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.summaries import rows
from coldchain_registry.errors import CheckFailed, Unavailable, UsageError

if TYPE_CHECKING:
    from coldchain_registry.promotion.log_entry import Entry
    from coldchain_registry.promotion.moves import Promotion

Name = Annotated[str, Argument(help="An exported model, such as digits-frozen.")]
Alias = Annotated[str, Option("--alias", metavar="ALIAS", help="Such as production.")]
Reason = Annotated[str, Option(help="Why, for the log.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who, for the log.", show_default="the user")]
Operation = Annotated[str | None, Option(metavar="ID", help="The same on every try, so that a retry acts only once.")]
At = Annotated[
    str | None, Option(metavar="TIME", help="ISO 8601; UTC unless it has an offset. A date alone is its 00:00.")
]


@command('coldchain promote digits-frozen 2 --alias production --reason "Fewer misread sevens"')
def promote(
    name: Name,
    version: Annotated[int, Argument(help="The export's version number.")],
    alias: Alias,
    config: Path | None,
    reason: Reason = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Print every gate's verdict and change nothing.")] = False,
    waive: Annotated[list[str] | None, Option(metavar="GATE=WHY", help="Pass over a gate. The log keeps why.")] = None,
    approved_by: Annotated[str | None, Option(metavar="NAME", help="The person who approves.")] = None,
    by: By = None,
    operation: Operation = None,
) -> Outcome:
    """Verify an export, run the gates, and give it an alias."""
    waivers = {gate.strip(): why.strip() for gate, _, why in (item.partition("=") for item in waive or [])}
    if len(waivers) < len(waive or []):
        raise UsageError("A gate is waived twice.")
    result = coldchain.promote(
        name,
        version,
        alias,
        reason=reason,
        waive=waivers,
        approved_by=approved_by,
        by=by,
        dry_run=dry_run,
        operation=operation,
        config=config,
    )
    titles = {
        "moved": f"{result.uri} is now {alias}{_instead(result)}",
        "unchanged": f"The log already has the promotion of {result.uri} to {alias}",
        "allowed": f"{result.uri} may become {alias}. This was a dry run",
        "refused": f"{result.uri} may not become {alias}. This was a dry run",
    }
    return _outcome(result, _gates(titles[result.outcome], result))


@command('coldchain rollback digits-frozen --alias production --reason "Latency doubled"')
def rollback(
    name: Name, alias: Alias, config: Path | None, reason: Reason = "", by: By = None, operation: Operation = None
) -> Outcome:
    """Give an alias back to its previous holder."""
    result = coldchain.rollback(name, alias, reason=reason, by=by, operation=operation, config=config)
    if result.outcome == "unchanged":
        return _outcome(result, f"Finished the rollback of {alias} to {result.uri}, which the log already had")
    return _outcome(result, _gates(f"{result.uri} is {alias} again{_instead(result)}", result))


@command("coldchain history digits-frozen --at 2026-03-01T14:30")
def history(name: Name, config: Path | None, at: At = None) -> Outcome:
    """Show what held each alias, who put it there, and why."""
    result = coldchain.history(name, at=at, config=config)
    title = f"{name} at {result.at:%Y-%m-%d %H:%M:%S} UTC" if result.at else name
    later = later_moves(result.later_that_day)
    if not result.entries:
        return Outcome(result, f"{title}: nothing {'had' if result.at else 'has'} been promoted{later}")
    holders: list[tuple[str, object]] = [
        (alias, f"version {entry.holder.version}, from {entry.holder.source} (entry {entry.sequence})")
        for alias, entry in result.aliases.items()
    ]
    entries: list[tuple[str, object]] = [(str(entry.sequence), describe_entry(entry)) for entry in result.entries]
    return Outcome(result, f"{rows(title, holders)}\n\n{rows('Log', entries)}{later}\n\nHead: {result.head}")


def later_moves(entries: "list[Entry]") -> str:
    """A paragraph to add, if a date alone has left out the moves of its own day."""
    title = "A date alone means the start of that day. Later that day:"
    return f"\n\n{rows(title, [(str(entry.sequence), describe_entry(entry)) for entry in entries])}" if entries else ""


def describe_entry(entry: "Entry") -> str:
    before = f"{entry.previous_holder.version} -> " if entry.previous_holder else ""
    verb = "promoted" if entry.action == "promote" else "rolled back"
    parts = [f"{entry.alias}: version {before}{entry.holder.version}, {verb} by {one_line(entry.by)}"]
    parts += [f"approved by {one_line(entry.approved_by)}"] if entry.approved_by else []
    parts += [f'"{one_line(entry.reason)}"'] if entry.reason else []
    parts += [f'waived {gate.gate}: "{one_line(gate.waiver)}"' for gate in entry.gates if gate.waiver]
    return f"{entry.time:%Y-%m-%d %H:%M:%S} UTC  {', '.join(parts)}"


def one_line(text: str) -> str:
    """Escape what is not printable, so that a line break in a reason cannot look like another entry."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _outcome(result: "Promotion", shown: str) -> Outcome:
    """A destination that failed gives the status that says to try again, since the alias itself has moved."""
    behind = any(item.error for item in result.deployments)
    lines = [f"Not deployed to {item.to}" if item.error else item.describe() for item in result.deployments]
    status = CheckFailed.exit_status if result.failed else Unavailable.exit_status if behind else 0
    return Outcome(result, "\n".join([shown, *lines]), status)


def _instead(result: "Promotion") -> str:
    return f", in place of version {result.previous_version}" if result.previous_version else ""


def _gates(title: str, result: "Promotion") -> str:
    return rows(title, [(gate.gate, f"{gate.verdict:6}  {gate.detail}") for gate in result.gates])
