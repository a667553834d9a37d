"""The process in the training environment, which holds the model and answers the requests of `portable.training`."""

import json
import logging
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from coldchain.compiler import portable
from coldchain.compiler.portable.messages import decode, encode
from coldchain.config.requirements import training_versions
from coldchain.isolation import cause_of_death
from coldchain.isolation.variables import child_environment
from coldchain_registry.errors import OutOfResources

log = logging.getLogger(__name__)

_PACKAGE = "coldchain_portable"


class TrainingError(ValueError):
    """Code in the training environment raised. Each is of a subclass that is named like the original exception."""


class TrainingProcess:
    """It gets no secrets, and ends with ours. If an input kills it, the next request starts it again."""

    def __init__(self, python: Path, scratch: Path, keras_2: bool) -> None:
        self.python, self.versions = python, training_versions(python)
        self._folder = scratch / "portable"
        shutil.copytree(portable.__path__[0], self._folder / _PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
        self._variables = child_environment(python) | {
            "PYTHONPATH": str(self._folder),
            "CUDA_VISIBLE_DEVICES": "",
            "TF_USE_LEGACY_KERAS": str(int(keras_2 and "tf-keras" in self.versions)),
        }
        self._set_up: list[tuple[Any, ...]] = []
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._stack = ExitStack()

    def set_up(self, *request: Any) -> Any:
        """Ask for something that later requests build on."""
        result = self.ask(*request)
        self._set_up.append(request)
        return result

    def ask(self, *request: Any) -> Any:
        """`request` is a method's name and its arguments."""
        if self._running is None:
            self._running = self._start()
            for earlier in self._set_up:
                self.ask(*earlier)
        process, noise = self._running
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # it died, which the next lines report
            process.stdin.write(json.dumps(encode(request)).encode() + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()).endswith(b"\n"):
            try:
                raise cause_of_death(f"the source's environment {self.python}", process.wait(), noise)
            finally:
                self.close()
        answer = json.loads(line)
        if answer.get("error") in ("MemoryError", "ResourceExhaustedError"):
            raise OutOfResources("The source's environment ran out of memory. Give the worker more.")
        if "error" in answer:
            raise type(answer["error"], (TrainingError,), {})(answer["message"])
        return decode(answer["result"])

    def close(self) -> None:
        self._running = None
        with suppress(BrokenPipeError):
            self._stack.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        noise = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [self.python, "-m", _PACKAGE],
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=self._variables,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process, noise
