"""One folder for each format, which lowers a frozen graph and writes it. `config/targets.py` lists them.

A writer's `write(graph, file, recipe, machine)` returns `Written` and leaves the graph unchanged, or raises `Refused`.
Its `quantize(graph, full, file, precision, method, samples, machine)` writes at a lower precision what is in `full`.

It may also have:
- `output_shapes(contract, file, machine)` and `runtime_needs(file)`, for the variant's `output_shapes` and `needs`;
- `METHODS`, the ways to reach each precision that computes in integers, and `PROPERTIES`, how the runtime must be set
  up for a precision; `OVERFLOWS_WITHOUT_VNNI`, as False if its runtime takes all 8 bits on any processor;
- `smooth(full, plain, file, samples, contract, strength)`, if smoothing is a step after `quantize`;
- `layer_work(full, calls, contract)` and `mix_layers(full, lowered, file, kept, exact)`, so that sensitive layers can
  keep their precision.

Those that take no `machine` are called in the worker.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.weights import Stored
from coldchain_registry.bundle import Contract, Domain, Record


class Written(NamedTuple):
    notes: list[str]
    """Where the file does not keep the contract."""
    domain: Domain | None


class Lowered(Record):
    """What a converter in the worker is given."""

    file: Path
    """A GraphDef with stand-ins for weights, which the converter puts in when it is done."""
    contract: Contract
    weights: dict[str, Stored]
    """Those of the main graph, by the name of the Placeholder that stands for each."""
    seeded: dict[int, Stored]
    """Those in loops and branches, by the seed of the RandomUniform that stands for each. No converter folds that."""
    largest_file: int


class Failure(Record):
    """How a converter in the worker says that it could not take a graph."""

    lacking: list[str]
    """The TensorFlow ops that the converter blames, if it names any."""
    message: str


def failure(error: Exception, lacking: Iterable[str] = ()) -> Failure:
    return Failure(lacking=sorted(set(lacking)), message=brief(error))
