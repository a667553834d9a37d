"""Running a function in a spawned child: with a time limit, with no secrets, and never outliving its parent.

This contains crashes, hangs and memory. It is no sandbox: the child runs as the same user.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from coldchain.isolation.variables import child_environment
from coldchain_registry import errors
from coldchain_registry.shortages import require_temporary_room

log = logging.getLogger(__name__)

READY = b"coldchain is ready\n"
"""The child's first line. The site customisation of an interpreter may print others before it."""
RARE_COLLECTIONS = 50_000
"""A threshold for `gc`. By default, looking for cycles takes a fifth of the time to import TensorFlow."""


class ChildCrashed(errors.Refused):
    """The child died of a signal, as when a native library fails on a model."""


class ChildDidNotStart(errors.UsageError):
    """The interpreter cannot import Coldchain, which says nothing about a model."""


class ChildRaised(RuntimeError):
    """The function raised something other than a Coldchain error. The message is its traceback."""


class Child:
    """A process that takes one call after another. It starts with the first, and anew after a call that killed it."""

    def __init__(
        self, environment: Mapping[str, str] | None = None, without: Sequence[str] = (), python: Path | None = None
    ) -> None:
        """`without` names packages that the child is to do without. `python` is an interpreter other than ours."""
        self._environment, self._without, self.python = environment or {}, without, python
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._stack = ExitStack()

    def call(self, function: Callable[..., Any], *arguments: Any, what: str, seconds: float) -> Any:
        """Call a module-level `function`, whose log records become ours.

        Its arguments and result travel as JSON, and are rebuilt by its type annotations.
        """
        values = to_jsonable_python([item.absolute() if isinstance(item, Path) else item for item in arguments])
        request = {"module": function.__module__, "name": function.__name__, "arguments": values}
        line = json.dumps(request).encode() + b"\n"
        process, noise = self._running = self._running or self._start()
        assert process.stdin and process.stdout
        timed_out = threading.Event()

        def expire() -> None:
            timed_out.set()
            kill_group(process.pid)

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            with suppress(BrokenPipeError):  # it died between calls, which the next lines report
                process.stdin.write(line)
                process.stdin.flush()
            if (outcome := _relay(process.stdout)) is None:
                raise cause_of_death(what, process.wait(), noise, seconds if timed_out.is_set() else None)
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()
        if "error" not in outcome:
            return TypeAdapter(get_type_hints(function).get("return", Any)).validate_python(outcome["result"])
        raise getattr(errors, outcome["error"], ChildRaised)(outcome["message"])

    def close(self) -> None:
        self._running = None
        with suppress(BrokenPipeError):
            self._stack.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        noise = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [self.python or sys.executable, "-P", "-m", __name__, *self._without],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if log.isEnabledFor(logging.DEBUG) else noise,
            env={**child_environment(self.python), **self._environment},
            start_new_session=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(kill_group, process.pid)
        assert process.stdout
        if not any(line == READY for line in process.stdout):
            try:
                raise_if_stopped(str(self.python or sys.executable), process.wait())
                raise ChildDidNotStart(f"Coldchain does not start. {_last_words(noise)}")
            finally:
                self.close()
        return process, noise


_reused: ContextVar[dict[Path | None, Child] | None] = ContextVar("children", default=None)


def run_isolated(
    function: Callable[..., Any], *arguments: Any, what: str, seconds: float, python: Path | None = None
) -> Any:
    """Make one call in a child of its own, unless this is within `reusing_children`."""
    if (children := _reused.get()) is not None:
        return children.setdefault(python, Child(python=python)).call(function, *arguments, what=what, seconds=seconds)
    with closing(Child(python=python)) as child:
        return child.call(function, *arguments, what=what, seconds=seconds)


@contextmanager
def reusing_children() -> Iterator[None]:
    """Keep one child for all calls, which imports TensorFlow once. Only for models that may see each other's traces."""
    children: dict[Path | None, Child] = {}
    token = _reused.set(children)
    try:
        yield
    finally:
        _reused.reset(token)
        for child in children.values():
            child.close()


def _relay(events: IO[bytes]) -> dict[str, Any] | None:
    for line in events:
        event: dict[str, Any] = json.loads(line)
        if "level" not in event:
            return event
        logging.getLogger(event["logger"]).log(event["level"], "%s", event["message"])
    return None


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def raise_if_stopped(what: str, status: int) -> None:
    """Raise `Unavailable` if a process ended for a reason that lies with the machine, and not with its work."""
    if status == -signal.SIGKILL:
        raise errors.OutOfResources(f"{what} was killed, most likely for lack of memory. Give the worker more.")
    if status in (-signal.SIGXCPU, -signal.SIGXFSZ):
        raise errors.OutOfResources(f"{what} was stopped: {signal.strsignal(-status)}.")
    if status in (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP):
        raise errors.Unavailable(f"{what} was stopped from outside, by {signal.Signals(-status).name}.")
    require_temporary_room()


def cause_of_death(what: str, status: int, noise: IO[bytes], limit: float | None = None) -> errors.ColdchainError:
    """The error for a process that ended unasked. `noise` is what it printed, and `limit` the time that ran out."""
    if limit is not None:
        return errors.OutOfResources(f"{what} was stopped at its time limit of {limit:g} s. Raise time_limit_seconds.")
    raise_if_stopped(what, status)
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return ChildCrashed(f"{what} crashed with {cause}. {_last_words(noise)}".strip())


def _last_words(noise: IO[bytes]) -> str:
    noise.seek(max(0, noise.seek(0, os.SEEK_END) - 400))
    return " ".join(noise.read().decode(errors="replace").split())
