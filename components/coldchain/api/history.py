"""`history`: what held each alias, who put it there, and why."""

from datetime import UTC, datetime

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.errors import UsageError
from coldchain_registry.promotion.aliases import open_log, require_exported
from coldchain_registry.promotion.log_entry import Entry


class History(Record):
    name: str
    at: datetime | None
    aliases: dict[str, Entry]
    """For each alias, the entry that was in force."""
    entries: list[Entry]
    """Every entry up to then, oldest first."""
    head: str | None


def history(name: str, *, at: datetime | str | None = None, config: Config = None) -> History:
    """Read and verify the promotion log of the exported model `name`, up to now or to the time `at`.

    `at` is a `datetime` or ISO 8601 text. With no offset it is UTC, and a date alone is the start of that day.
    """
    moment, registry = None if at is None else parse_time(at), Services(config).registry
    _, log = open_log(registry, name)
    if not log.entries:
        require_exported(registry, name)
    # Times are shown to the second, so the time shown for an entry must select that entry.
    until = moment.replace(microsecond=999_999) if moment and not moment.microsecond else moment
    entries = [entry for entry in log.entries if until is None or entry.time <= until]
    return History(name=name, at=moment, aliases=log.latest(until), entries=entries, head=log.head)


def parse_time(at: datetime | str) -> datetime:
    try:
        moment = at if isinstance(at, datetime) else datetime.fromisoformat(at.upper().removesuffix("UTC").strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"{at!r} is not a time. Write 2026-03-01T14:30, in UTC or with an offset like +02:00."
        ) from error
