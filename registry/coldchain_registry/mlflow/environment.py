"""Setting environment variables for the length of a call, for libraries that read their settings nowhere else."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

Environment = Mapping[str, str | None]
"""None removes a variable."""

environment_lock = threading.RLock()
"""Hold it to iterate over `os.environ`, which fails if another thread removes a variable meanwhile."""
_blocks: dict[object, tuple[int, Environment]] = {}
_users: dict[str, str | None] = {}


@contextmanager
def with_variables(variables: Environment, priority: int = 1) -> Iterator[None]:
    """Set `variables` within the block. The user's own values have priority 0, so a negative one sets defaults.

    Blocks may overlap in any order, as those of threads do. The highest priority wins, and of equals the newest.
    """
    block = object()
    with environment_lock:
        _users.update({name: os.environ.get(name) for name in variables if name not in _users})
        _blocks[block] = priority, variables
        _apply(variables)
    try:
        yield
    finally:
        with environment_lock:
            del _blocks[block]
            _apply(variables)


def _apply(names: Environment) -> None:
    for name in names:
        offers = [(priority, variables[name]) for priority, variables in _blocks.values() if name in variables]
        users = _users[name] if offers else _users.pop(name)
        offers += [] if users is None else [(0, users)]
        _, value = max(reversed(offers), key=lambda offer: offer[0], default=(0, None))
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
