"""`demo`: the main job from end to end, on real handwritten digits."""

import logging

from coldchain.api.audit import audit
from coldchain.api.export import export
from coldchain.api.promote import promote
from coldchain.config.requirements import reporting_missing_frameworks
from coldchain.config.settings import Config
from coldchain.workflows.services import Services
from coldchain_registry.audit import Audit
from coldchain_registry.bundle import Record
from coldchain_registry.promotion.moves import Promotion
from coldchain_registry.publish.publishing import Export

log = logging.getLogger(__name__)


class Demo(Record):
    accuracy: float
    export: Export
    promotion: Promotion
    audit: Audit
    tracking_uri: str


@reporting_missing_frameworks()
def demo(*, config: Config = None) -> Demo:
    """Train a small CNN as a new version of `digits`, export it, promote it to `production`, and audit the result."""
    services = Services(config)
    _ = services.signer
    with services.tracking.logging_to("digits"):
        log.info("Training a small CNN on scikit-learn's handwritten digits")
        from coldchain.examples.digits import train

        uri, accuracy = train()
    settings = services.settings
    exported = export(uri, config=settings)
    return Demo(
        accuracy=accuracy,
        export=exported,
        promotion=promote(exported.name, exported.version, "production", reason="The demo", config=settings),
        audit=audit(exported.name, config=settings),
        tracking_uri=services.tracking.shown_uri,
    )
