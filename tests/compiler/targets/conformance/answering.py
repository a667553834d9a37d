"""The child's side of the conformance suite: a runtime that aborts must not take the tests with it."""

import pickle
from pathlib import Path

from coldchain.config.job import Machine
from coldchain.runtimes.variants import load_variant
from coldchain_registry.errors import OutsideDomain

_loaded = {}


def answer(folder):
    """Call the variant in `folder` on the feed there, and leave its outputs, or the error that it raised."""
    folder = Path(folder)
    try:
        if folder not in _loaded:
            for loading, _ in _loaded.values():
                loading.__exit__(None, None, None)
            _loaded.clear()
            variant, contract = pickle.loads((folder / "variant").read_bytes())
            loading = load_variant(folder, variant, contract, Machine(), threads=1)
            _loaded[folder] = loading, loading.__enter__()
        result = _loaded[folder][1](pickle.loads((folder / "feed").read_bytes()))
    except OutsideDomain as error:
        result = error
    except Exception as error:
        result = RuntimeError(" ".join(str(error).split())[-200:])
    (folder / "result").write_bytes(pickle.dumps(result))
