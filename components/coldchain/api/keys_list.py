"""`keys list`: each key, its state and what it signed."""

from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.revocation.listing import Key, list_keys


class Keys(Record):
    keys: list[Key]


def keys_list(*, config: Config = None) -> Keys:
    """The keys that the settings trust and those that have signed in the store, oldest first."""
    services = Services(config)
    own = services.own_key
    return Keys(keys=list_keys(services.store, services.trust(), own.id if own else None))
