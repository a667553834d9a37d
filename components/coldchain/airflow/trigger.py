"""The trigger that wakes the registry DAG. Its events carry no work, so losing one loses nothing."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import TriggerEvent
from asgiref.sync import sync_to_async

from coldchain.airflow.compat import HAS_TRIGGERS, BaseEventTrigger, cron_or_asset, watched_asset
from coldchain.airflow.connections import read_connections
from coldchain.isolation import Child
from coldchain.workflows.polling import pending_work

LONGEST_WAIT_SECONDS = 300
_POLLS_BEFORE_REPEATING = 6
_POLL_LIMIT_SECONDS = 300
_LISTED = 10


class RegistryTrigger(BaseEventTrigger):
    """Fires as soon as something new is pending, and again at growing intervals for as long as anything is."""

    def __init__(self, config: str | None = None, poll_seconds: float = 10) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        if not poll_seconds > 0:
            raise ValueError("poll_seconds must be above zero.")
        self.config, self.poll_seconds = config, poll_seconds
        self._child = Child(os.environ)  # it starts with the first poll

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.RegistryTrigger", {"config": self.config, "poll_seconds": self.poll_seconds}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        announced: set[str] = set()
        failures = repeats = 0
        quiet_for = 0.0
        while True:
            try:
                # From a plain thread, Airflow 3.0 would fetch a connection on a second loop, and its triggerer die.
                pending = await sync_to_async(self._poll, thread_sensitive=False)()
            except Exception as error:  # a trigger that raises is restarted at once, in a tight loop
                failures += 1
                wait = _backoff(self.poll_seconds, failures - 1)
                self.log.warning("Cannot read the registry, and will try again in %g s: %s", wait, error)
                await asyncio.sleep(wait)
                continue
            failures = 0
            repeats = repeats if set(pending) == announced else 0  # a run is getting somewhere
            overdue = quiet_for >= _backoff(self.poll_seconds * _POLLS_BEFORE_REPEATING, repeats)
            if pending and (overdue or not announced.issuperset(pending)):
                yield TriggerEvent({"count": len(pending), "pending": pending[:_LISTED]})
                repeats, quiet_for = repeats + overdue, 0
            announced = set(pending)
            await asyncio.sleep(self.poll_seconds)
            quiet_for = quiet_for + self.poll_seconds if pending else 0

    async def cleanup(self) -> None:
        await asyncio.to_thread(self._child.close)

    def _poll(self) -> list[str]:
        """What is pending. A child reads it, since importing MLflow would stall the triggerer."""
        arguments = self.config, read_connections(with_key=True).model_dump()
        return list(
            self._child.call(pending_work, *arguments, what="Reading the registry", seconds=_POLL_LIMIT_SECONDS)
        )


def registry_schedule(config: str | None = None, poll_seconds: float = 10, poll_cron: str = "*/5 * * * *") -> Any:
    """The schedule of a reconciling DAG: the trigger and an hourly sweep, or in Airflow 2 the times of `poll_cron`."""
    if not HAS_TRIGGERS:
        return cron_or_asset(poll_cron)
    trigger = RegistryTrigger(config, poll_seconds)
    return cron_or_asset("17 * * * *", watched_asset("coldchain_pending_work", "registry", trigger))


def _backoff(first: float, times: int) -> float:
    return max(first, min(first * 2.0 ** min(times, 20), LONGEST_WAIT_SECONDS))
