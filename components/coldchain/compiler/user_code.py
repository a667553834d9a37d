"""Running a Python file that the operator named in a recipe."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.errors import brief
from coldchain_registry.errors import UsageError, suggestion


@contextmanager
def restoring_sys_path() -> Iterator[None]:
    """Undo what user code or MLflow adds to `sys.path`. Use the model inside this, since a call may still import."""
    original, sys.path = sys.path, list(sys.path)
    try:
        yield
    finally:
        sys.path = original


def user_object(file: Path, name: str) -> Any:
    """Run `file` and return the object that it calls `name`."""
    try:
        namespace = runpy.run_path(str(file), run_name=f"coldchain_user_{file.stem}")
    except Exception as error:
        raise UsageError(f"{file.name} failed to load.\n{user_traceback(error, file)}") from error
    if name not in namespace:
        own = [key for key in namespace if not key.startswith("_")]
        raise UsageError(f"{file.name} does not define {name}.{suggestion(name, own)}")
    return namespace[name]


def user_traceback(error: BaseException, file: Path) -> str:
    """The error, and the lines of the user's file that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    if converted := getattr(error, "ag_error_metadata", None):  # AutoGraph ran a copy, and knows the lines it came from
        stack = [item for item in converted.translated_stack[::-1] if item.filename == str(file)]
        frames = [traceback.FrameSummary(item.filename, item.lineno, item.function_name) for item in stack] or frames
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()
    message = str(error.args[0]) if isinstance(error, KeyError) and error.args else brief(error)
    return "".join([*traceback.format_list(frames), f"  {type(error).__name__}: {message}"])
