"""MLflow's stages as a mirror of the aliases, for consumers that load by stage.

The policy says which alias has which stage. That is noted in the model's tags, so that a rollback from a machine
without the recipes moves the stage too.
"""

import logging
from collections.abc import Mapping, Sequence

from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import STAGES
from coldchain_registry.promotion.log import Log
from coldchain_registry.publish import exports
from coldchain_registry.publish.registry import Registry

logger = logging.getLogger(__name__)

STAGE_TAG = "coldchain.stage."
"""With an alias added, on the exported model: the stage that mirrors that alias."""


def mirrors(model: Model) -> dict[str, str]:
    """Each alias that MLflow says is mirrored, with its stage."""
    tags = model.tags.items()
    return {tag.removeprefix(STAGE_TAG): stage for tag, stage in tags if tag.startswith(STAGE_TAG) and stage in STAGES}


def misplaced(log: Log, mirrored: Mapping[str, str], versions: Sequence[Version]) -> list[tuple[Version, str]]:
    """The versions that are not in the stage that the log gives them, each with that stage.

    A version has one stage, so the holder of both aliases is in Production, and Staging is then empty.
    """
    groups, wanted = exports.by_bundle(versions), dict[int, str]()
    for alias, stage in sorted(mirrored.items(), key=lambda item: STAGES.index(item[1])):
        if (holder := log.holder(alias)) and holder.bundle in groups:
            wanted.setdefault(groups[holder.bundle][0].number, stage)
    moves = [
        (version, wanted.get(version.number, "Archived"))
        for version in versions
        if version.stage != wanted.get(version.number)
        and (version.number in wanted or version.stage in mirrored.values())
    ]
    return sorted(moves, key=lambda move: STAGES.index(move[1]))


def sync_stages(registry: Registry, log: Log, model: Model) -> list[str]:
    """Set the mirrored stages from the log. Returns what it changed."""
    tracking, noted, declared = registry.tracking, mirrors(model), registry.stages.get(log.name, {})
    # A stage that the policy now gives to another alias is no longer the old one's.
    kept = {alias: stage for alias, stage in noted.items() if alias not in declared and stage not in declared.values()}
    mirrored = kept | {alias: stage for alias, stage in declared.items() if stage}
    if not log.entries or not (noted or mirrored):
        return []
    if tracking.in_unity_catalog:
        logger.warning("Unity Catalog has no stages, so the aliases of %s are not mirrored.", log.name)
        return []
    changes = []
    for version, stage in misplaced(log, mirrored, tracking.versions(log.name)):
        tracking.set_stage(log.name, version.number, stage)
        changes.append(f"Moved {version.uri} to the stage {stage}")
    for alias in sorted({*noted, *mirrored}):
        if noted.get(alias) != mirrored.get(alias):
            tracking.set_model_tag(log.name, STAGE_TAG + alias, mirrored.get(alias, ""))
    return changes
