"""Running Coldchain in processes that race, or that are killed at a chosen write."""

import itertools
import multiprocessing.forkserver
import os
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from mlflow import MlflowClient

import coldchain
from coldchain import builder
from coldchain_registry.store.folder import FolderStore
from coldchain_registry.store.s3 import S3Store
from tests.registry.shop import build

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tests.registry.preloading"])

_WRITES = [(store, name) for store in (FolderStore, S3Store) for name in ("create", "delete")]
_WRITES += [
    (MlflowClient, name) for name in vars(MlflowClient) if name.startswith(("create_", "set_", "delete_", "log_"))
]


@contextmanager
def at_write(number, fault):
    """Let `fault` make, or not make, one write to the store or MLflow. Yields a list that then names that write."""
    count, struck = itertools.count(1), []

    def counted(name, original):
        def write(*arguments, **options):
            if next(count) != number:
                return original(*arguments, **options)
            struck.append(name)
            return fault(lambda: original(*arguments, **options))

        return write

    with ExitStack() as stack:
        for owner, name in _WRITES:
            stack.enter_context(mock.patch.object(owner, name, counted(name, getattr(owner, name))))
        yield struck


def killed_at(number, function, *arguments, **options):
    """Call `coldchain.function` in a process that gets SIGKILL before that write. False if it made fewer."""
    process = _start(number, None, function, arguments, options)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def race(calls):
    """Make each `(function, *arguments)` in a process of its own, all at once. Returns their exit statuses."""
    barrier = _processes.Barrier(len(calls))
    processes = [_start(0, barrier, function, arguments, {}) for function, *arguments in calls]
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def _start(*arguments):
    scratch = Path("scratch").resolve()  # for what a killed process cannot clean up
    scratch.mkdir(exist_ok=True)
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[2])):  # the server ignores our sys.path
        multiprocessing.forkserver.ensure_running()
    process = _processes.Process(target=_child, args=({**os.environ, "TMPDIR": str(scratch)}, *arguments))
    process.start()
    return process


def _child(environment, number, barrier, function, arguments, options):
    os.environ.clear()
    os.environ.update(environment)
    builder.run_isolated = build
    call = getattr(coldchain, function)
    if barrier:
        barrier.wait(120)
    with at_write(number, lambda _: os.kill(os.getpid(), signal.SIGKILL)):
        try:
            call(*arguments, **options)
        except coldchain.ColdchainError as error:
            print(error)
            raise SystemExit(error.exit_status) from error
