"""`gc`: remove what failed attempts left in the store."""

from datetime import datetime, timedelta

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.audit.leftovers import Leftover, collect
from coldchain_registry.bundle import Record
from coldchain_registry.errors import UsageError

MAX_GRACE_HOURS = 100_000


class Garbage(Record):
    prefix: str
    what: str
    size_bytes: int
    modified: datetime


class Collection(Record):
    deleted: bool
    leftovers: list[Garbage]
    """Past their grace period: removed if `deleted`, and otherwise only listed."""
    recent: list[Garbage]
    """Kept, since they may belong to an attempt that is still under way."""
    kept_as_versions: bool = False
    """The bucket is versioned: what was removed takes up room until a lifecycle rule expires it."""


def gc(*, delete: bool = False, grace_hours: float = 24, config: Config = None) -> Collection:
    """List, or with `delete` remove, the leftovers that nothing has written to for `grace_hours`.

    The grace period must be longer than any export takes. Nothing published is ever removed.
    """
    if not 0 <= grace_hours <= MAX_GRACE_HOURS:
        raise UsageError(f"The grace period must be from 0 to {MAX_GRACE_HOURS:,} hours.")
    registry = Services(config).registry
    old, young = collect(registry, timedelta(hours=grace_hours), delete=delete)
    return Collection(
        deleted=delete,
        leftovers=list(map(_summed, old)),
        recent=list(map(_summed, young)),
        kept_as_versions=registry.store.keeps_deleted,
    )


def _summed(leftover: Leftover) -> Garbage:
    size = sum(item.size for item in leftover.objects)
    return Garbage(prefix=leftover.prefix, what=leftover.what, size_bytes=size, modified=leftover.modified)
