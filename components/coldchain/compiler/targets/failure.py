"""How a converter in the worker says that it could not take a graph."""

from collections.abc import Iterable
from typing import TypedDict

from coldchain.compiler.graph.errors import brief


class Failure(TypedDict):
    lacking: list[str]
    """The TensorFlow ops that the converter blames, if it names any."""
    message: str


def failure(error: Exception, lacking: Iterable[str] = ()) -> Failure:
    return Failure(lacking=sorted(set(lacking)), message=brief(error))
