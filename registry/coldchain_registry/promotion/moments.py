"""A time as a user types it, and the entries of a log that came by then."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Self

from coldchain_registry.errors import UsageError
from coldchain_registry.promotion.log_entry import Entry

When = datetime | date | str


@dataclass(frozen=True)
class Moment:
    time: datetime
    is_date: bool = False
    """Whether it was given as a date alone, which means the midnight that begins that day in UTC."""

    @classmethod
    def parse(cls, given: When) -> Self:
        """With no offset, a time is in UTC."""
        text = (given if isinstance(given, str) else given.isoformat()).upper().strip().removesuffix("UTC").strip()
        with suppress(ValueError):
            return cls(datetime.combine(date.fromisoformat(text), datetime.min.time(), UTC), is_date=True)
        try:
            time = datetime.fromisoformat(text)
            return cls(time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC))
        except (ValueError, OverflowError) as error:
            raise UsageError(
                f"{given!r} is not a time. Write 2026-03-01T14:30, in UTC or with an offset like +02:00."
            ) from error

    @property
    def end(self) -> datetime:
        """Times are shown to the second, so the time shown for an entry must select that entry."""
        return self.time if self.time.microsecond else self.time.replace(microsecond=999_999)

    def later_that_day(self, entries: Iterable[Entry]) -> list[Entry]:
        """The moves that someone who typed a date alone may have expected to see."""
        later = [entry for entry in entries if self.is_date and entry.time > self.end]
        return [entry for entry in later if entry.time.astimezone(UTC).date() == self.time.date()]

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M:%S} UTC"
