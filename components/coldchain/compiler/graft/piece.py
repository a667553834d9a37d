"""A graft function as a small model of its own: frozen like any source, and run eagerly as the reference."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from coldchain.compiler.freezing.freeze import Frozen, freeze_source
from coldchain.compiler.graph.errors import raise_if_out_of_resources
from coldchain.compiler.sources.traced import traced_source
from coldchain.compiler.user_code import user_object, user_traceback
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import Refused, UsageError, suggestion


@dataclass(frozen=True)
class Graft:
    label: str
    function: Callable[[dict[str, Any]], Any]
    file: Path


class _Tensors(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"there is no tensor {name!r}.{suggestion(str(name), self)}")


def user_graft(file: Path, name: str, parameters: Mapping[str, Any]) -> Graft:
    function, label = user_object(file, name), f"{file.name}:{name}"
    try:
        inspect.signature(function).bind({}, **parameters)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"The graft {label} does not take a dict of tensors and the parameters {sorted(parameters)}: {error}."
        ) from error
    return Graft(label, partial(function, **parameters), file)


def frozen_piece(graft: Graft, specs: Mapping[str, TensorSpec], *, trusted: bool) -> Frozen:
    """Trace and freeze the function for these inputs. The result's `reference` is the function itself."""

    def call(tensors: dict[str, Any]) -> dict[str, Any]:
        return dict(_results(graft.function(_Tensors(tensors)), graft.label))

    traced = {name: tf.TensorSpec(spec.shape, spec.dtype) for name, spec in specs.items()}
    try:
        with _explaining(graft):
            source = traced_source("graft", call, traced, graft.file.parent, Recipe(trust_source=trusted))
        frozen = freeze_source(source)
    except Refused as error:
        raise Refused(f"its graft {graft.label} cannot be frozen: {error}") from error

    def run(feed: Arrays) -> Arrays:
        with _explaining(graft):
            return source.run(feed)

    return Frozen(frozen.graph, run, {})


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _results(returned: Any, label: str) -> dict[str, Any]:
    if not isinstance(returned, Mapping) or not returned:
        found = "an empty dict" if isinstance(returned, Mapping) else type(returned).__name__
        raise UsageError(f'The graft {label} must return a dict of tensors, like {{"name": tensor}}, not {found}.')
    for name, value in returned.items():
        if not isinstance(name, str) or not name or not (tf.is_tensor(value) or isinstance(value, np.ndarray)):
            raise UsageError(f"The graft {label} must return named tensors, but {name!r} is {type(value).__name__}.")
    convertible = (np.ndarray, tf.Variable)
    return {
        name: tf.convert_to_tensor(item) if isinstance(item, convertible) else item for name, item in returned.items()
    }


@contextmanager
def _explaining(graft: Graft) -> Iterator[None]:
    """Turn what the function raises into an error that shows its own line."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_resources(error)
        if isinstance(error, Refused) and not error.__cause__:
            raise
        original = error.__cause__ if isinstance(error, Refused) else error
        assert original is not None
        # AutoGraph raises a copy, with the frames of the code that it generated in its text.
        while hasattr(original.__context__, "ag_error_metadata"):
            original = original.__context__ or original
        if isinstance(original, UsageError):
            raise original from None
        raise UsageError(f"The graft {graft.label} failed.\n{user_traceback(original, graft.file)}") from error
