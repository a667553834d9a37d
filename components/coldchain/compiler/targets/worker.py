"""The child process in which other people's converters and runtimes work, so that a crash or a hang is contained."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

from coldchain.compiler.graph.weights import MOST_INLINE_BYTES
from coldchain.config.job import Machine
from coldchain.isolation import Child

# Without this, every TensorFlow session shares the first one's threads, whatever number it asks for.
_ENVIRONMENT = {"TF_OVERRIDE_GLOBAL_THREADPOOL": "1", "ORT_DISABLE_TELEMETRY": "1"}
# TensorFlow imports these if it finds them, which takes seconds, and a frozen graph needs none.
_UNNEEDED = ("keras", "pandas", "scipy", "jax")

_shared: ContextVar[Child | None] = ContextVar("worker", default=None)


@contextmanager
def shared_worker() -> Iterator[Child]:
    """Within this, all calls go to one child, which starts only if there is a call."""
    if child := _shared.get():
        yield child
        return
    with closing(Child(_ENVIRONMENT, without=_UNNEEDED)) as child:
        token = _shared.set(child)
        try:
            yield child
        finally:
            _shared.reset(token)


def end_worker_after(weight_bytes: int) -> None:
    """Runtimes keep the memory that they have used, so after a heavy model the next call gets a new worker."""
    if weight_bytes > MOST_INLINE_BYTES and (child := _shared.get()):
        child.close()


def in_worker(function: Callable[..., Any], *arguments: Any, what: str, machine: Machine) -> Any:
    """Call a module-level function there, as `Child.call` does."""
    with shared_worker() as child:
        return child.call(function, *arguments, what=what, seconds=machine.time_limit_seconds / 2)
