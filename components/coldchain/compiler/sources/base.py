"""What every source looks like once it is open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.sources.mlflow_model import MlflowModel
from coldchain.config.recipe import Recipe
from coldchain.runtimes.arrays import Runner
from coldchain_registry.bundle import Contract, TensorSpec

HandleOp = Callable[[Any], Any]
"""Applies TensorFlow ops to the handle of a variable or a table."""


@dataclass(frozen=True)
class Request:
    """What a format's `load` is asked for."""

    path: Path
    recipe: Recipe
    input_specs: Callable[[], dict[str, TensorSpec]] = dict
    """Inputs according to the MLflow signature or the samples, for a model that does not declare its own."""
    logged: MlflowModel | None = None
    """The MLflow model that holds it."""

    def source_env_advice(self) -> str:
        """A line for a refusal that another Python or Keras may mend."""
        if self.recipe.source_env:
            return "Name an environment that has it with --source-env PYTHON."
        flags = "--source-env logged --trust-source" if self.logged else "--source-env PYTHON"
        return f"Pass {flags} to load it in the environment that it was trained in."


@dataclass(frozen=True)
class Outline:
    """What a file says of itself, read without loading or running any of it."""

    format: str
    signatures: dict[str, Contract] = field(default_factory=dict)
    graph_def: Skeleton | None = None


@dataclass(frozen=True)
class Source:
    format: str
    graph: Graph
    """Cut to its contract and with calls inlined, but with its variables and tables still in it."""
    run: Runner
    """Runs the model as it was saved, in its own framework."""
    resources: dict[str, str]
    """The nodes of `graph.main` that stand for a variable or a table, each with the name that a user knows it by."""
    on_handles: Callable[[Sequence[tuple[str, HandleOp]]], list[Any]]
    """Applies each op to its node's live resource, and returns the results as arrays."""
    as_called: "Callable[[], Source] | None" = None
    """For a TF2 SavedModel that was opened at a signature by default: opens its `__call__` instead."""
