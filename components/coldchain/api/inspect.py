"""`inspect`: what a model is, and what stands in the way of freezing it."""

from pathlib import Path

from coldchain import builder
from coldchain.config.recipe import Recipe
from coldchain.config.settings import Config
from coldchain.workflows.local import local_work
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Contract, Record


class Inspection(Record):
    source: str
    format: str
    signatures: dict[str, Contract]
    contract: Contract | None
    """The inputs and outputs that freezing would give, as far as they can be told."""
    ends_guessed: bool
    """Whether the model does not declare its ends, so that these are only the likely ones."""
    parameters: int | None
    weight_bytes: int | None
    ops: dict[str, int]
    obstacles: list[str]
    """Why `freeze` would refuse it as it is, each with the flag that solves it if there is one."""
    wrapper: str | None = None
    """The code that an MLflow model has around its network. The other fields describe its first network alone."""
    memory_bytes: int | None = None
    """About how much memory it takes to export it with the recipe's targets and precisions."""


def inspect(
    source: str | Path, recipe: Recipe | None = None, *, name: str | None = None, config: Config = None
) -> Inspection:
    """Describe `source`: its format, signatures, ends, weights and ops, and any obstacle to freezing it.

    The model is loaded but never called. `name` is the model whose recipe applies.
    Raises `Refused` only if it cannot be read at all.
    """
    services = Services(config)
    with local_work(source, recipe, services, name) as work:
        return Inspection(**builder.call(services.settings.machine(), builder.inspect, work.folder, what="Inspecting"))
