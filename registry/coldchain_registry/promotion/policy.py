"""The policy part of a recipe: what to watch, and what an export must pass to hold an alias."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, NonNegativeInt, model_validator

from coldchain_registry.bundle import Manifest
from coldchain_registry.deploy.destination import Destination
from coldchain_registry.options import Options
from coldchain_registry.promotion.bounds import MetricBounds
from coldchain_registry.promotion.evaluation.options import EvaluationPolicy

MAX_ALIAS_LENGTH = 100
STAGE_MARK = "stage:"
"""Among a source's aliases, a stage goes by `stage:Production`. No alias can hold the colon."""


def valid_alias(alias: str) -> str:
    """Return `alias` if MLflow accepts it. The log must never name an alias that MLflow cannot set."""
    if not re.fullmatch(rf"[\w-]{{1,{MAX_ALIAS_LENGTH}}}", alias):
        raise ValueError(f"{alias!r} is not an alias: use up to {MAX_ALIAS_LENGTH} letters, digits, _ and -")
    if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise ValueError(f"MLflow reserves the alias {alias!r}")
    return alias


Alias = Annotated[str, AfterValidator(valid_alias)]
Stage = Annotated[Literal["Staging", "Production"], BeforeValidator(lambda stage: str(stage).capitalize())]
Margin = Annotated[FiniteFloat, Field(ge=0)]


class AliasPolicy(Options):
    """The gates of one alias, and the source alias or stage that it follows."""

    follow: Alias | None = None
    follow_stage: Stage | None = None
    stage: Stage | None = None
    """The stage of the exported model that mirrors this alias."""
    equivalence: bool = True
    contract: bool = True
    metrics: dict[str, MetricBounds] = {}
    evaluation: EvaluationPolicy | None = None
    max_size_growth: Margin | None = None
    """As a share of the holder's size: 0.1 allows a tenth more."""
    requires_alias: Alias | None = None
    approval: bool = False
    separate_approver: bool = False
    """A person must approve, and not the promoter."""
    deploy: tuple[Destination, ...] = ()
    """Where model servers are given the holder."""

    @model_validator(mode="after")
    def _follows_one(self) -> Self:
        if self.follow and self.follow_stage:
            raise ValueError("give follow or follow_stage, and not both")
        return self

    @property
    def followed(self) -> str | None:
        return STAGE_MARK + self.follow_stage if self.follow_stage else self.follow

    def evaluated_variants(self, manifest: Manifest) -> list[str]:
        """The variant that the evaluation names, or else those that will be served."""
        if self.evaluation and self.evaluation.variant:
            return [self.evaluation.variant]
        return sorted({destination.variant for destination in self.deploy}) or [served_variant(manifest)]


def served_variant(manifest: Manifest) -> str:
    """The variant that MLflow serves."""
    name: str = manifest.recipe.get("serve", manifest.exact)
    return manifest.fastest if name == "fastest" else name


class Policy(Options):
    watch: bool = False
    """Export every new version."""
    backfill: NonNegativeInt = 5
    """How many of the versions from before the watch began to export too, counting from the newest.

    It is also how many of the newest are exported again when the build recipe changes."""
    aliases: dict[Alias, AliasPolicy] = {}

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        for alias in self.aliases:
            path = [alias]
            while required := self.gates(path[-1]).requires_alias:
                if required in path:
                    raise ValueError(f"no export could ever hold {' after '.join([*path, required])}")
                path.append(required)
        return self

    @model_validator(mode="after")
    def _one_alias_a_place(self) -> Self:
        places = [destination.to for _, destination in self.destinations()]
        if twice := next((to for to in places if places.count(to) > 1), None):
            raise ValueError(f"{twice} is deployed to twice, and can serve only one version of a model")
        return self

    def destinations(self) -> list[tuple[str, Destination]]:
        """Each destination, with the alias whose holder it serves."""
        return [(alias, destination) for alias, gates in self.aliases.items() for destination in gates.deploy]

    @model_validator(mode="after")
    def _one_alias_to_a_stage(self) -> Self:
        for stage in {gates.stage for gates in self.aliases.values() if gates.stage}:
            if len(names := [alias for alias, gates in self.aliases.items() if gates.stage == stage]) > 1:
                raise ValueError(f"the stage {stage} can mirror only one of {' and '.join(names)}")
        return self

    def followers(self) -> list[tuple[str, str]]:
        """Each alias that follows a source alias, with that one. An alias comes after those that it requires."""

        def depth(alias: str) -> int:
            required = self.gates(alias).requires_alias
            return 1 + depth(required) if required else 0

        return [(alias, follow) for alias in sorted(self.aliases, key=depth) if (follow := self.gates(alias).followed)]

    def gates(self, alias: str) -> AliasPolicy:
        return self.aliases.get(alias, AliasPolicy())


@dataclass(frozen=True)
class Watch:
    """All that planning knows of a recipe."""

    policy: Policy
    build_text: str
    """A digest of the build recipe as it was typed. The files that it names are not read."""
