"""`demo`: the main job from end to end, on real handwritten digits."""

import logging
from pathlib import Path

from coldchain.api.export import export
from coldchain.api.promote import promote
from coldchain.api.report import report
from coldchain.config.requirements import reporting_missing_frameworks
from coldchain.config.settings import Config, ModelSettings, Settings
from coldchain.isolation import reusing_children
from coldchain.workflows.services import Services
from coldchain_registry.audit import Audit
from coldchain_registry.bundle import Record
from coldchain_registry.promotion.evaluation.options import EvaluationPolicy
from coldchain_registry.promotion.moves import Promotion
from coldchain_registry.publish.publishing import Export

log = logging.getLogger(__name__)


class Demo(Record):
    accuracy: float
    export: Export
    promotion: Promotion
    worse_accuracy: float
    """What the second model logged, on its own wrong labels."""
    refusal: Promotion
    record: Path
    audit: Audit
    tracking_uri: str


@reporting_missing_frameworks()
def demo(*, config: Config = None) -> Demo:
    """Train a small CNN as a new version of `digits`, export it and promote it to `production` past an evaluation.

    Then see a second one, trained on wrong labels, kept out by that evaluation, and write the release record.
    """
    services = Services(config)
    _ = services.signer
    holdout, page = services.home / "digits-holdout.npz", services.home / "digits-record.html"
    with services.tracking.logging_to("digits"):
        log.info("Training a small CNN on scikit-learn's handwritten digits")
        from coldchain.examples import digits

        uri, accuracy = digits.train()
        log.info("Training another, on labels in which ones and sevens are swapped")
        worse_uri, worse_accuracy = digits.train(epochs=5, mislabelled=True)
    services.home.mkdir(parents=True, exist_ok=True)
    digits.save_holdout(holdout)
    settings = _with_evaluation(services.settings, holdout)
    with reusing_children():
        exported, worse = export(uri, config=settings), export(worse_uri, config=settings)
        promotion = promote(exported.name, exported.version, "production", reason="The demo", config=settings)
        refusal = promote(worse.name, worse.version, "production", dry_run=True, config=settings)
    return Demo(
        accuracy=accuracy,
        export=exported,
        promotion=promotion,
        worse_accuracy=worse_accuracy,
        refusal=refusal,
        record=page,
        audit=report(exported.name, page, config=settings).audit,
        tracking_uri=services.tracking.shown_uri,
    )


def _with_evaluation(settings: Settings, holdout: Path) -> Settings:
    """The settings, as if they had a table `[models.digits.policy.aliases.production.evaluation]`."""
    accuracy = {"min": 0.9, "max_drop": 0.02}
    evaluation = EvaluationPolicy.of(data=str(holdout), label="digit", slices=["ink"], metrics={"accuracy": accuracy})
    model = settings.models.get("digits", ModelSettings())
    gates = model.policy.gates("production").model_copy(update={"evaluation": evaluation})
    policy = model.policy.model_copy(update={"aliases": model.policy.aliases | {"production": gates}})
    models = settings.models | {"digits": model.model_copy(update={"policy": policy})}
    return settings.model_copy(update={"models": models})
