"""Declining the calls that are outside a variant's domain."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Arrays, Json, Runner

try:
    from coldchain_registry.errors import OutsideDomain as OutsideDomain
except ImportError:  # a server need not have Coldchain

    class UsageError(ValueError):
        """An input that this model does not answer."""

    OutsideDomain = UsageError  # type: ignore[assignment, misc]


def with_domain_output(contract: Json, domain: Mapping[str, Any] | None) -> Json:
    """What a variant's file takes and gives: the contract, and the output that reports on its domain if it has one."""
    if not (domain and (name := domain["output"])):
        return contract
    return contract | {"outputs": contract["outputs"] | {name: {"tensor": f"{name}:0", "dtype": "int32", "shape": [1]}}}


def within_domain(run: Runner, variant: Mapping[str, Any]) -> Runner:
    """Decline each call that is outside the variant's domain, before it runs if the inputs alone tell."""
    if not (domain := variant.get("domain")) or not (domain["inputs"] or domain["output"]):
        return run

    def declining(feed: Arrays) -> Arrays:
        for name, limits in domain["inputs"].items():
            if fault := _beyond(feed[name], limits):
                raise OutsideDomain(f'The {variant["target"]} variant declines input "{name}", which {fault}.')
        results = run(feed)
        if domain["output"] and (number := results.pop(domain["output"])[0]):
            condition = domain["conditions"][number - 1]
            raise OutsideDomain(f"The {variant['target']} variant declines this input. It needs that {condition}.")
        return results

    return declining


def _beyond(value: Any, limits: dict[str, Any]) -> str | None:
    if not value.size:
        return None if limits["takes_empty"] else "is empty"
    if (limits["lowest"], limits["highest"], limits["takes_nan"]) == (None, None, True):
        return None
    low, high = float(value.item(value.argmin())), float(value.item(value.argmax()))  # faster than min and max
    if math.isnan(low):
        return _beyond(value[~np.isnan(value)], limits | {"takes_empty": True}) if limits["takes_nan"] else "holds NaN"
    if limits["lowest"] is not None and low < limits["lowest"]:
        return f"holds {low:.16g}, and it takes nothing below {limits['lowest']:.16g}"
    if limits["highest"] is not None and high > limits["highest"]:
        return f"holds {high:.16g}, and it takes nothing above {limits['highest']:.16g}"
    return None


def declining_errors(run: Runner, target: str) -> Runner:
    """A converted variant ran on every probe, so if its runtime fails on some input, that is outside its domain."""

    def declining(feed: Arrays) -> Arrays:
        try:
            return run(feed)
        except (OutsideDomain, MemoryError):
            raise
        except Exception as error:  # each runtime has exceptions of its own
            reason = " ".join(str(error).split())
            raise OutsideDomain(
                f"The {target} variant declines this input, on which its runtime fails: {reason}"
            ) from error

    return run if target in ("graphdef", "savedmodel") else declining
