"""`history`: what held each alias, who put it there, and why."""

from datetime import datetime

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.promotion.aliases import open_log, require_exported
from coldchain_registry.promotion.log_entry import Entry
from coldchain_registry.promotion.moments import Moment, When


class History(Record):
    name: str
    at: datetime | None
    aliases: dict[str, Entry]
    """For each alias, the entry that was in force."""
    entries: list[Entry]
    """Every entry up to then, oldest first."""
    head: str | None
    later_that_day: list[Entry] = []
    """If `at` was a date alone, the moves of that day, which all came after it."""


def history(name: str, *, at: When | None = None, config: Config = None) -> History:
    """Read and verify the promotion log of the exported model `name`, up to now or to the time `at`.

    `at` is a `datetime` or ISO 8601 text. With no offset it is UTC, and a date alone is the start of that day.
    """
    moment, registry = None if at is None else Moment.parse(at), Services(config).registry
    _, log = open_log(registry, name)
    if not log.entries:
        require_exported(registry, name)
    if moment is None:
        return History(name=name, at=None, aliases=log.latest(), entries=log.entries, head=log.head)
    return History(
        name=name,
        at=moment.time,
        aliases=log.latest(moment.end),
        entries=[entry for entry in log.entries if entry.time <= moment.end],
        head=log.head,
        later_that_day=moment.later_that_day(log.entries),
    )
