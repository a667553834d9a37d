"""Progress on standard error while a command works, with the libraries' own output kept out of it."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.status import Status
from rich.text import Text

from coldchain_registry.mlflow.environment import with_variables

_OUR_LOGGERS = ("coldchain", "coldchain_registry")
_DEFAULT_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


class _Progress(logging.Handler):
    """On a terminal, a spinner for the step under way and a tick when the next begins. Elsewhere, plain lines."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console
        self.spinner = Status("", console=console)
        self.step: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            self.console.print(f"Warning: {message}", style="yellow")
        elif record.levelno < logging.INFO or not self.console.is_terminal:
            self.console.print(message)
        else:
            self.finish_step()
            self.step = message
            self.spinner.update(Text(message))
            self.spinner.start()

    def finish_step(self) -> None:
        if self.step:
            self.console.print(f"✓ {self.step}", style="dim")
        self.step = None


@contextmanager
def working(verbose: bool) -> Iterator[None]:
    """Show our log as progress. What anything else prints is dropped, or with `verbose` sent to standard error."""
    with with_variables(_DEFAULT_ENVIRONMENT, priority=-1), ExitStack() as stack:
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
        noise = terminal if verbose else stack.enter_context(Path(os.devnull).open("w"))
        for descriptor in (1, 2):  # TensorFlow's C++ writes to the descriptors, not to sys.stdout
            stack.enter_context(_redirected(descriptor, noise.fileno()))
        stack.enter_context(redirect_stdout(sys.stderr if verbose else io.StringIO()))
        stack.enter_context(redirect_stderr(sys.stderr if verbose else io.StringIO()))
        progress = _Progress(Console(file=terminal, markup=False, emoji=False, highlight=False, soft_wrap=True))
        stack.callback(progress.spinner.stop)
        for logger in map(logging.getLogger, _OUR_LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, progress)
            logger.addHandler(progress)
            logger.setLevel(logging.DEBUG if verbose else logging.INFO)
        yield
        progress.finish_step()


@contextmanager
def _redirected(descriptor: int, to: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(saved, descriptor)
        os.close(saved)
