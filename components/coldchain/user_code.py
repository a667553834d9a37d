"""Running a Python file that the operator named in a recipe."""

import runpy
import traceback
from pathlib import Path
from typing import Any

from coldchain_registry.errors import UsageError, suggestion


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
    return "".join([*traceback.format_list(frames), "  ", *traceback.format_exception_only(error)]).rstrip()
