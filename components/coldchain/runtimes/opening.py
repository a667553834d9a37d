"""Opening a variant as its manifest describes it: its file and settings, any front before that, and its domain."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from coldchain.runtimes.arrays import Arrays, Json, Runner
from coldchain.runtimes.domain import OutsideDomain, with_domain_output, within_domain
from coldchain.runtimes.graphdef import open_graphdef

Runtime = Callable[[Path, Json, Json], AbstractContextManager[Runner]]


@contextmanager
def open_variant(runtime: Runtime, bundle: Path, variant: Json, contract: Json, options: Json) -> Iterator[Runner]:
    """The runner raises `OutsideDomain` for an input that the variant declines."""
    settings = variant.get("settings") or {}
    options = options | {"properties": settings.get("properties", {})}
    if most := settings.get("most_threads"):
        options["threads"] = min(options.get("threads") or most, most)
    with ExitStack() as stack:
        if front := variant.get("front"):
            front_contract = json.loads((bundle / front).with_suffix(".json").read_bytes())
            prepare = stack.enter_context(open_graphdef(bundle / front, front_contract, options))
            contract = contract | {"inputs": front_contract["outputs"]}
        in_file = with_domain_output(contract, variant.get("domain"))

        def compiled(shapes: Json) -> Runner:
            return stack.enter_context(runtime(bundle / variant["file"], in_file, options | {"shapes": shapes}))

        shapes = {name: tuple(shape) for name, shape in settings.get("shapes", {}).items()}
        run = compiled(shapes)
        run = within_domain(_by_shape(shapes, run, partial(compiled, {})) if shapes else run, variant)
        yield (lambda feed: run(_of_known_shapes(prepare(feed), contract["inputs"]))) if front else run


def _by_shape(shapes: Json, fixed: Runner, compile_general: Callable[[], Runner]) -> Runner:
    """Calls of `shapes` go to `fixed`, and the others to a copy that is compiled when the first of them comes."""
    general, lock = list[Runner](), threading.Lock()

    def run(feed: Arrays) -> Arrays:
        for name, shape in shapes.items():
            if feed[name].shape != shape:
                with lock:
                    general[:] = general or [compile_general()]
                return general[0](feed)
        return fixed(feed)

    return run


def _of_known_shapes(between: Arrays, specs: Json) -> Arrays:
    """Where a target needs sizes that the graph does not tell, they were taken from the probes."""
    for name, value in between.items():
        shape = value.shape if specs[name]["shape"] is None else specs[name]["shape"]
        if len(shape) != value.ndim or any(n not in (None, m) for n, m in zip(shape, value.shape, strict=True)):
            raise OutsideDomain(f'The front gives "{name}" the shape {list(value.shape)}, and the rest takes {shape}.')
    return between
