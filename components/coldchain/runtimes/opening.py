"""Opening a variant as its manifest describes it: its file, any front before that, and its domain."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from coldchain.runtimes.arrays import Arrays, Json, Runner
from coldchain.runtimes.domain import OutsideDomain, with_domain_output, within_domain
from coldchain.runtimes.graphdef import open_graphdef

Runtime = Callable[[Path, Json, Json], AbstractContextManager[Runner]]


@contextmanager
def open_variant(runtime: Runtime, bundle: Path, variant: Json, contract: Json, options: Json) -> Iterator[Runner]:
    """The runner raises `OutsideDomain` for an input that the variant declines."""
    with ExitStack() as stack:
        if front := variant.get("front"):
            front_contract = json.loads((bundle / front).with_suffix(".json").read_bytes())
            prepare = stack.enter_context(open_graphdef(bundle / front, front_contract, options))
            contract = contract | {"inputs": front_contract["outputs"]}
        in_file = with_domain_output(contract, variant.get("domain"))
        run = within_domain(stack.enter_context(runtime(bundle / variant["file"], in_file, options)), variant)
        yield (lambda feed: run(_of_known_shapes(prepare(feed), contract["inputs"]))) if front else run


def _of_known_shapes(between: Arrays, specs: Json) -> Arrays:
    """Where a target needs sizes that the graph does not tell, they were taken from the probes."""
    for name, value in between.items():
        shape = value.shape if specs[name]["shape"] is None else specs[name]["shape"]
        if len(shape) != value.ndim or any(n not in (None, m) for n, m in zip(shape, value.shape, strict=True)):
            raise OutsideDomain(f'The front gives "{name}" the shape {list(value.shape)}, and the rest takes {shape}.')
    return between
