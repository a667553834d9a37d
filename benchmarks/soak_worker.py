"""A process of the soak benchmark. It makes one call of Coldchain at a time, and suffers that call's fault."""

import functools
import itertools
import logging
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple
from unittest import mock

import botocore.session
import requests
from botocore.exceptions import ConnectionClosedError
from botocore.httpsession import URLLib3Session

import coldchain
from coldchain import builder
from tests.registry.shop import build

FaultKind = Literal["kill before", "kill after", "kill by clock", "drop", "drop twice"]
"""Dropping twice outlasts boto3's own retry."""

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tests.registry.preloading", __name__])


class Fault(NamedTuple):
    kind: FaultKind
    at: int
    """The number of the write, to S3 or MLflow, or tenths of a second."""


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


class Answer(NamedTuple):
    state: str
    """`done`, `killed`, or the name of the error's class."""
    value: Any = None
    dropped: int = 0


class Worker:
    def __init__(self) -> None:
        self._start()

    def call(self, call: Call, environment: dict[str, str], fault: Fault | None) -> Answer:
        self.pipe.send((call, environment, fault))
        try:
            answer: Answer = self.pipe.recv()
        except EOFError:
            self.process.join()
            answer = Answer("killed" if self.process.exitcode == -signal.SIGKILL else "crashed")
            self._start()
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.join()

    def _start(self) -> None:
        self.pipe, theirs = _processes.Pipe()
        self.process = _processes.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupt lets the call finish
    logging.disable(logging.WARNING)
    mock.patch.object(builder, "run_isolated", build).start()
    # Each call opens new clients, and would parse the description of S3's interface anew.
    botocore.session.create_loader = functools.cache(botocore.session.create_loader)
    while True:
        call, environment, fault = pipe.recv()
        os.environ.update(environment)
        with _suffering(fault) as dropped:
            try:
                state, value = "done", getattr(coldchain, call.function)(*call.arguments, **call.options)
            except coldchain.ColdchainError as error:
                state, value = type(error).__name__, str(error)
            except Exception:
                state, value = "crashed", traceback.format_exc()
        pipe.send(Answer(state, value, len(dropped)))


@contextmanager
def _suffering(fault: Fault | None) -> Iterator[list[int]]:
    """Yields the numbers of the writes that the server carried out, and whose answers were lost."""
    kind, at = fault or ("", 0)
    writes, dropped = itertools.count(1), []

    def die() -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def unreliable(send: Callable[..., Any], lost: Callable[[], Exception]) -> Callable[..., Any]:
        def sending(self: Any, request: Any, **options: Any) -> Any:
            number = -1 if request.method in ("GET", "HEAD") else next(writes)
            if (kind, at) == ("kill before", number):
                die()
            response = send(self, request, **options)
            if (kind, at) == ("kill after", number):
                die()
            if (kind, at) in (("drop", number), ("drop twice", number), ("drop twice", number - 1)):
                dropped.append(number)
                raise lost()
            return response

        return sending

    to_s3 = unreliable(URLLib3Session.send, lambda: ConnectionClosedError(endpoint_url="the store"))
    to_mlflow = unreliable(requests.Session.send, lambda: requests.ConnectionError("The answer was lost."))
    clock = threading.Timer(at / 10, die if kind == "kill by clock" else lambda: None)
    with mock.patch.object(URLLib3Session, "send", to_s3), mock.patch.object(requests.Session, "send", to_mlflow):
        clock.start()
        yield dropped
        clock.cancel()
        clock.join()
