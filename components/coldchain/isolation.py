"""Running a function in a spawned child: with a time limit, with no secrets, and never outliving its parent.

This contains crashes, hangs and memory. It is no sandbox: the child runs as the same user.
"""

import gc
import importlib
import json
import logging
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any, get_type_hints

from pydantic import TypeAdapter, validate_call
from pydantic_core import to_jsonable_python

from coldchain_registry import errors
from coldchain_registry.mlflow.environment import environment_lock
from coldchain_registry.shortages import reporting_shortages, require_temporary_room

log = logging.getLogger(__name__)

# Whole names, since a prefix is nobody's own: Terraform keeps passwords in TF_VAR_*.
_KEPT = re.compile(
    r"PATH|HOME|USER|LANG|TZ|TMPDIR|VIRTUAL_ENV|(DY)?LD_LIBRARY_PATH|DO_NOT_TRACK|SSL_CERT_(FILE|DIR)"
    r"|LC_(ALL|CTYPE|COLLATE|MESSAGES|NUMERIC|TIME)|XDG_(CACHE|CONFIG|DATA)_HOME"
    r"|PYTHON(PATH|HOME|USERBASE|NOUSERSITE|HASHSEED|UTF8|IOENCODING|WARNINGS|UNBUFFERED|FAULTHANDLER)"
    r"|PYTHON(DONTWRITEBYTECODE|PYCACHEPREFIX)|KERAS_HOME"
    r"|TF_(CPP_(MIN_LOG_LEVEL|M(IN|AX)_VLOG_LEVEL|VMODULE)|NUM_INT(RA|ER)OP_THREADS|ENABLE_ONEDNN_OPTS|XLA_FLAGS)"
    r"|TF_(USE_LEGACY_KERAS|DETERMINISTIC_OPS|CUDNN_DETERMINISTIC|FORCE_GPU_ALLOW_GROWTH|GPU_ALLOCATOR)"
    r"|(OMP|MKL|OPENBLAS)_NUM_THREADS|OMP_(THREAD_LIMIT|PROC_BIND|PLACES|WAIT_POLICY|DYNAMIC)"
    r"|KMP_(AFFINITY|BLOCKTIME|DUPLICATE_LIB_OK)|ONEDNN_(MAX_CPU_ISA|VERBOSE)|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|HOME)"
    r"|NODE_EXTRA_CA_CERTS|(?i:NPM_CONFIG_(REGISTRY|CACHE|CAFILE|USERCONFIG|OFFLINE)|(HTTPS?|NO)_PROXY)"
)
_ADDRESS_WITH_SECRET = re.compile(r"://.*[@?]|^[^/]*:[^/]*@")


class ChildCrashed(errors.Refused):
    """The child died of a signal, as when a native library fails on a model."""


class ChildRaised(RuntimeError):
    """The function raised something other than a Coldchain error. The message is its traceback."""


def child_environment() -> dict[str, str]:
    with environment_lock:
        allowed = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}
    kept = {name: value for name, value in allowed.items() if not _ADDRESS_WITH_SECRET.search(value)}
    return {"TF_CPP_MIN_LOG_LEVEL": "3", **kept, "KERAS_BACKEND": "tensorflow"}


class Child:
    """A process that takes one call after another. It starts with the first, and anew after a call that killed it."""

    def __init__(self, environment: Mapping[str, str] | None = None, without: Sequence[str] = ()) -> None:
        """`without` names packages that the child is to do without, though they are installed."""
        self._environment, self._without = environment or {}, without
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
            _kill(process.pid)

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            with suppress(BrokenPipeError):  # it died between calls, which the next lines report
                process.stdin.write(line)
                process.stdin.flush()
            if (outcome := _relay(process.stdout)) is None:
                status = process.wait()
                noise.seek(max(0, noise.seek(0, os.SEEK_END) - 400))
                raise _death(
                    what, status, seconds if timed_out.is_set() else None, noise.read().decode(errors="replace")
                )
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
            [sys.executable, "-P", "-m", __name__, *self._without],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if log.isEnabledFor(logging.DEBUG) else noise,
            env={**child_environment(), **self._environment},
            start_new_session=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(_kill, process.pid)
        return process, noise


def run_isolated(function: Callable[..., Any], *arguments: Any, what: str, seconds: float) -> Any:
    """Make one call in a child of its own."""
    with closing(Child()) as child:
        return child.call(function, *arguments, what=what, seconds=seconds)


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


def raise_if_stopped(what: str, status: int) -> None:
    """Raise `Unavailable` if a process ended for a reason that lies with the machine, and not with its work."""
    if status == -signal.SIGKILL:
        raise errors.OutOfResources(f"{what} was killed, most likely for lack of memory. Give the worker more.")
    if status in (-signal.SIGXCPU, -signal.SIGXFSZ):
        raise errors.OutOfResources(f"{what} was stopped: {signal.strsignal(-status)}.")
    if status in (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP):
        raise errors.Unavailable(f"{what} was stopped from outside, by {signal.Signals(-status).name}.")
    require_temporary_room()


def _death(what: str, status: int, limit: float | None, noise: str) -> errors.ColdchainError:
    if limit is not None:
        return errors.OutOfResources(f"{what} was stopped at its time limit of {limit:g} s. Raise time_limit_seconds.")
    raise_if_stopped(what, status)
    cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    return ChildCrashed(f"{what} crashed with {cause}. {' '.join(noise.split())}".strip())


def _serve() -> None:
    """The child's side."""
    gc.set_threshold(50_000)  # by default, looking for cycles takes a fifth of the time to import TensorFlow
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not get among the events
    commands = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # and nothing that it starts may read our requests
    sys.modules.update(dict.fromkeys(sys.argv[1:]))  # type: ignore[arg-type]
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in commands:  # ends when the parent's end of the pipe closes, however the parent ended
            requests.put(line)
        _kill(os.getpid())

    threading.Thread(target=listen, daemon=True).start()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            events.write(
                json.dumps({"logger": record.name, "level": record.levelno, "message": record.getMessage()}) + "\n"
            )

    ours = logging.getLogger("coldchain")
    ours.handlers, ours.propagate = [Forward()], False
    ours.setLevel(logging.DEBUG)
    while True:
        events.write(json.dumps(_answer(json.loads(requests.get()))) + "\n")


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        with reporting_shortages():
            function = getattr(importlib.import_module(request["module"]), request["name"])
            typed = validate_call(function) if get_type_hints(function) else function
            return {"result": to_jsonable_python(typed(*request["arguments"]))}
    except errors.ColdchainError as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return {"error": kind.__name__, "message": str(error)}
    except Exception:
        return {"error": "ChildRaised", "message": traceback.format_exc()}


if __name__ == "__main__":
    _serve()
