"""Loading a variant to check, time or evaluate it, in a fraction of the memory that TensorFlow's own loaders take."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from coldchain.compiler.graph import weights
from coldchain.config.job import Machine
from coldchain.config.targets import IN_TENSORFLOW
from coldchain.runtimes.arrays import Runner
from coldchain.runtimes.graphdef import session_config
from coldchain.runtimes.variants import load_variant
from coldchain_registry.bundle import Contract, Variant


def load_to_check(
    bundle: Path, variant: Variant, contract: Contract, machine: Machine, threads: int = 0, checking: bool = True
) -> AbstractContextManager[Runner]:
    """`load_variant`, except that a TensorFlow file which is full of weights is read as `new_session` reads one."""
    file = bundle / variant.file
    is_heavy = variant.target in IN_TENSORFLOW and file.stat().st_size > weights.MOST_INLINE_BYTES
    if is_heavy and not file.with_name("variables").exists():
        return _in_session(file, variant.target, contract, threads)
    return load_variant(bundle, variant, contract, machine, threads, checking)


@contextmanager
def _in_session(file: Path, target: str, contract: Contract, threads: int) -> Iterator[Runner]:
    # The other runtimes are checked without importing TensorFlow.
    from coldchain.compiler.graph.session import new_session, session_runner
    from coldchain.compiler.targets.savedmodel import read_graph

    with closing(new_session(read_graph(file, target, contract), session_config(threads))) as session:
        yield session_runner(session, contract)
