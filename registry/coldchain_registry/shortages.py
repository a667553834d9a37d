"""Telling a machine that ran out of memory or disk from a fault of the model, the settings or a service."""

import errno
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from coldchain_registry.errors import ColdchainError, OutOfResources, Unavailable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRIAL_BYTES = 1 << 16


@contextmanager
def reporting_shortages(writing: object = None) -> Iterator[None]:
    """Raise `OutOfResources` in place of any error that a shortage caused. `writing` is the place being written to."""
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        raise_if_shortage(error, writing)
        if not isinstance(error, ColdchainError):
            require_temporary_room()
        raise


def raise_if_shortage(error: BaseException, writing: object = None) -> None:
    """Raise `OutOfResources` if a shortage is among the causes of `error`."""
    for cause in _causes(error):
        if _is_out_of_memory(cause):
            raise OutOfResources("This machine ran out of memory. Give the worker more.") from error
        if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
            raise _no_room(writing or cause.filename2 or cause.filename, cause.strerror) from error
        if isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE):
            raise OutOfResources(f"{cause.strerror}. Raise the limit, as with `ulimit -n`.") from error
        if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise _no_room("MLflow's database", "No space left on device") from error


def require_temporary_room() -> None:
    """Try a write, to explain a failure of native code, which keeps no error number."""
    try:
        with tempfile.TemporaryFile() as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        raise _no_room(None, error.strerror) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_out_of_memory(error: BaseException) -> bool:
    # TensorFlow can have raised only if something else has imported it.
    exhausted = getattr(sys.modules.get("tensorflow.python.framework.errors_impl"), "ResourceExhaustedError", ())
    return isinstance(error, (MemoryError, exhausted)) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def _no_room(place: object, reason: str | None) -> OutOfResources:
    """The error for a full disk at `place`. With no place it is the temporary folder, since other writers name one."""
    temporary = tempfile.tempdir or "$TMPDIR"
    if place and not str(place).startswith(f"{temporary}/coldchain-"):
        return OutOfResources(f"Cannot write to {place}: {reason}. Make room on that disk, and try again.")
    return OutOfResources(
        f"Cannot write to the temporary folder {temporary}: {reason}. Make room on that disk, or set TMPDIR to another."
    )
