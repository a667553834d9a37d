"""The process's environment, which is where MLflow and boto3 read their settings."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

Environment = Mapping[str, str | None]
"""None removes a variable."""


@contextmanager
def with_variables(wanted: Environment) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in wanted}
    _apply(wanted)
    try:
        yield
    finally:
        _apply(before)


def without_login(address: str) -> str:
    return re.sub(r"//[^/]*@", "//", address)


def _apply(environment: Environment) -> None:
    for name, value in environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
