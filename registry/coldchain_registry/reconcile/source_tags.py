"""Our tags on a source model and its versions. Those that we may not write there are kept on the exported model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from coldchain_registry.errors import PermissionDenied
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX

if TYPE_CHECKING:
    from coldchain_registry.mlflow.tracking import Tracking

logger = logging.getLogger(__name__)

_OURS = "coldchain."
_THE_MODEL = 0


def set_source_tag(tracking: "Tracking", name: str, number: int | None, tag: str, value: str | None) -> None:
    """Tag a source version, or with no number its model. None as the value removes a version's tag."""
    exported, stand_in = name + EXPORT_SUFFIX, f"{_prefix(number or _THE_MODEL)}{tag.removeprefix(_OURS)}"
    kept = tracking.model(exported).tags
    if stand_in not in kept:  # once it is there it is the one that is read, whatever we may do now
        try:
            if number is None:
                return tracking.set_model_tag(name, tag, value or "")
            return tracking.set_tag(name, number, tag, value)
        except PermissionDenied:
            if not any(other.startswith(f"{_OURS}source_") for other in kept):
                logger.warning("This user may not tag %s, so what became of it is noted on %s.", name, exported)
            tracking.create_model(exported)
    return tracking.set_model_tag(exported, stand_in, value or "")


def with_kept_tags(source: Model, exported: Model) -> Model:
    return replace(source, tags={**source.tags, **_kept(exported).get(_THE_MODEL, {})})


def versions_with_kept_tags(versions: Sequence[Version], exported: Model) -> list[Version]:
    kept = _kept(exported)
    return [
        replace(item, tags={**item.tags, **kept[item.number]}) if item.number in kept else item for item in versions
    ]


def _prefix(number: int) -> str:
    return f"{_OURS}source_{number}_"


def _kept(exported: Model) -> dict[int, dict[str, str]]:
    found: dict[int, dict[str, str]] = {}
    for tag, value in exported.tags.items():
        number, _, rest = tag.removeprefix(f"{_OURS}source_").partition("_")
        if number.isdecimal() and tag.startswith(_prefix(int(number))):
            found.setdefault(int(number), {})[_OURS + rest] = value
    return found
