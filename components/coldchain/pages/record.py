"""The page of `coldchain report`."""

import shlex
from datetime import UTC, datetime
from pathlib import Path

from coldchain.pages import write_page
from coldchain_registry.audit.release_record import ReleaseRecord, Tenure


def write_record(record: ReleaseRecord, file: Path) -> None:
    start = record.since or min((item.entry.time for item in record.timeline), default=record.at)
    length = max((record.at - start).total_seconds(), 1e-6)

    def extent(tenure: Tenure) -> tuple[float, float]:
        """Where a tenure begins on the timeline and how wide it is, in per cent."""
        times = (tenure.entry.time, tenure.until or record.at)
        left, right = (min(max(100 * (time - start).total_seconds() / length, 0), 100) for time in times)
        return round(left, 2), round(right - left, 2)

    values = {"period": period(record), "start": start, "extent": extent, "utc": _utc, "quoted": shlex.quote}
    write_page(file, "record.html.j2", record=record, **values)


def period(record: ReleaseRecord) -> str:
    return f"{_utc(record.since)} to {_utc(record.at)}" if record.since else f"the moment {_utc(record.at)}"


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
