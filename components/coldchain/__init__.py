"""Freeze a TensorFlow model, prove that it computes what its source does, and publish it signed and versioned.

The names in `__all__` are the public interface. Each is imported on first use, so importing Coldchain is instant.
"""

import functools
import pkgutil
from typing import TYPE_CHECKING, Any

from coldchain_registry.errors import (
    CheckFailed,
    ColdchainError,
    Refused,
    Unavailable,
    UsageError,
    VerificationFailed,
)
from coldchain_registry.shortages import reporting_shortages

if TYPE_CHECKING:
    from coldchain.api.audit import audit
    from coldchain.api.compare import compare
    from coldchain.api.demo import demo
    from coldchain.api.deploy import deploy
    from coldchain.api.doctor import doctor
    from coldchain.api.evaluate import evaluate
    from coldchain.api.export import export
    from coldchain.api.freeze import freeze
    from coldchain.api.gc import gc
    from coldchain.api.history import history
    from coldchain.api.init import init
    from coldchain.api.inspect import inspect
    from coldchain.api.keys_list import keys_list
    from coldchain.api.keys_revoke import keys_revoke
    from coldchain.api.lineage import lineage
    from coldchain.api.load import load
    from coldchain.api.promote import promote
    from coldchain.api.pull import pull
    from coldchain.api.reconcile import reconcile
    from coldchain.api.report import report
    from coldchain.api.rollback import rollback
    from coldchain.api.verify import verify
    from coldchain.config.recipe import Recipe

__all__ = [
    "CheckFailed",
    "ColdchainError",
    "Recipe",
    "Refused",
    "Unavailable",
    "UsageError",
    "VerificationFailed",
    "audit",
    "compare",
    "demo",
    "deploy",
    "doctor",
    "evaluate",
    "export",
    "freeze",
    "gc",
    "history",
    "init",
    "inspect",
    "keys_list",
    "keys_revoke",
    "lineage",
    "load",
    "promote",
    "pull",
    "reconcile",
    "report",
    "rollback",
    "verify",
]


@functools.cache
def __getattr__(name: str) -> Any:
    """A function `name` lives in `coldchain.api.name`. Each raises `Unavailable` if memory or disk runs out."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Recipe":
        return pkgutil.resolve_name("coldchain.config.recipe:Recipe")
    function = reporting_shortages()(pkgutil.resolve_name(f"coldchain.api.{name}:{name}"))
    function.__module__ = __name__  # which is where pickle will find it
    return function
