"""Running a function in a spawned child: with a time limit, with no secrets, and never outliving its parent.

This contains crashes, hangs and memory. It is no sandbox: the child runs as the same user.
"""

import importlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from coldchain_registry import errors

log = logging.getLogger(__name__)

_KEPT = re.compile(
    r"PATH|HOME|USER|LANG|TZ|TMPDIR|VIRTUAL_ENV|LD_LIBRARY_PATH|DYLD_LIBRARY_PATH|DO_NOT_TRACK|SSL_CERT_(FILE|DIR)"
    r"|NODE_EXTRA_CA_CERTS|(LC|XDG|TF|KERAS|OMP|KMP|MKL|ONEDNN|OPENBLAS|CUDA)_\w+|PYTHON\w*"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASSWORD|CREDENTIAL|_KEY")


class ChildCrashed(errors.Refused):
    """The child died of a signal, as when a native library fails on a model."""


class ChildRaised(RuntimeError):
    """The function raised something other than a Coldchain error. The message is its traceback."""


def child_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name) and not _SECRET.search(name)}
    return {"TF_CPP_MIN_LOG_LEVEL": "3", **kept, "KERAS_BACKEND": "tensorflow"}


def run_isolated(function: Callable[..., Any], *arguments: Any, what: str, seconds: float) -> Any:
    """Call a module-level `function` in a child. Its arguments and result are JSON, and its log records are ours."""
    request = {"module": function.__module__, "name": function.__name__, "arguments": arguments}
    verbose = log.isEnabledFor(logging.DEBUG)
    timed_out = threading.Event()
    with (
        tempfile.TemporaryFile() as noise,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if verbose else noise,
            env=child_environment(),
            start_new_session=True,
        ) as child,
    ):
        assert child.stdin and child.stdout

        def expire() -> None:
            timed_out.set()
            _kill(child.pid)

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
            outcome = _relay(child.stdout)
            status = 0 if outcome else child.wait()
        finally:
            timer.cancel()
            _kill(child.pid)
        if outcome is None:
            noise.seek(max(0, noise.seek(0, os.SEEK_END) - 400))
            raise _death(what, status, seconds if timed_out.is_set() else None, noise.read().decode(errors="replace"))
    if "error" not in outcome:
        return outcome["result"]
    raise getattr(errors, outcome["error"], ChildRaised)(outcome["message"])


def _relay(events: IO[bytes]) -> dict[str, Any] | None:
    for line in events:
        event: dict[str, Any] = json.loads(line)
        if "level" not in event:
            return event
        logging.getLogger(event["logger"]).log(event["level"], "%s", event["message"])
    return None


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _death(what: str, status: int, limit: float | None, noise: str) -> errors.ColdchainError:
    if limit is not None:
        return errors.OutOfResources(f"{what} was stopped at its time limit of {limit:g} s. Raise time_limit_seconds.")
    if status == -signal.SIGKILL:
        return errors.OutOfResources(f"{what} was killed, most likely for lack of memory. Give the worker more.")
    if status in (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP):
        return errors.Unavailable(f"{what} was stopped from outside, by {signal.Signals(-status).name}.")
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return ChildCrashed(f"{what} crashed with {cause}. {' '.join(noise.split())}".strip())


def _serve() -> None:
    """The child's side."""
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not get among the events
    request = json.loads(sys.stdin.readline())

    def die_with_parent() -> None:
        os.read(0, 1)  # returns when the parent's end of the pipe closes, however the parent ended
        _kill(os.getpid())

    threading.Thread(target=die_with_parent, daemon=True).start()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            events.write(
                json.dumps({"logger": record.name, "level": record.levelno, "message": record.getMessage()}) + "\n"
            )

    ours = logging.getLogger("coldchain")
    ours.handlers, ours.propagate = [Forward()], False
    ours.setLevel(logging.DEBUG)
    try:
        function = getattr(importlib.import_module(request["module"]), request["name"])
        outcome = {"result": function(*request["arguments"])}
    except errors.ColdchainError as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        outcome = {"error": kind.__name__, "message": str(error)}
    except MemoryError:
        outcome = {"error": "OutOfResources", "message": "The build ran out of memory. Give the worker more."}
    except Exception:
        outcome = {"error": "ChildRaised", "message": traceback.format_exc()}
    events.write(json.dumps(outcome) + "\n")
    os._exit(0)  # unloading TensorFlow takes seconds, and there is nothing to save


if __name__ == "__main__":
    _serve()
