"""How long MLflow's client waits. It reads that from the environment alone, where the user's own values are kept."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
REQUEST_SECONDS = "9"
TRANSFER_SECONDS = "900"
_lock = threading.Lock()
_transfers = 0


def fail_fast() -> None:
    """With its defaults, MLflow takes four minutes to notice that the server is down."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault(_TIMEOUT, REQUEST_SECONDS)
    os.environ.setdefault("PGCONNECT_TIMEOUT", REQUEST_SECONDS)


def request_seconds() -> float:
    return float(os.environ[_TIMEOUT])


@contextmanager
def transferring() -> Iterator[None]:
    """A server that passes a large file on to its own store says nothing until it has done so."""
    _count(1)
    try:
        yield
    finally:
        _count(-1)


def _count(change: int) -> None:
    global _transfers
    with _lock:
        _transfers += change
        if os.environ.get(_TIMEOUT) in (REQUEST_SECONDS, TRANSFER_SECONDS):
            os.environ[_TIMEOUT] = TRANSFER_SECONDS if _transfers else REQUEST_SECONDS
