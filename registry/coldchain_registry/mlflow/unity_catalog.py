"""How Unity Catalog differs from MLflow's own registry, going by the source of MLflow's client for it.

It has no stages. Its searches take no order and no filter but a name, and give no tags.
"""

_PREFIX = "coldchain"


def is_unity_catalog(registry_uri: str) -> bool:
    return registry_uri.startswith(("databricks-uc", "uc:"))


def stored_tag(tag: str) -> str:
    """Its tags' keys hold no full stop."""
    return tag.replace(".", "__")


def our_tag(stored: str) -> str:
    """The reverse of `stored_tag`. Only a third part, such as an alias, may itself hold two underscores."""
    return stored.replace("__", ".", 2) if stored.startswith(f"{_PREFIX}__") else stored
