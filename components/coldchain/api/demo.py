"""`demo`: the main job from end to end, on real handwritten digits."""

import logging

from coldchain.api.export import export
from coldchain.services import Services
from coldchain.settings import Config
from coldchain_registry.bundle import Record
from coldchain_registry.publish import Export

log = logging.getLogger(__name__)


class Demo(Record):
    accuracy: float
    export: Export
    tracking_uri: str


def demo(*, config: Config = None) -> Demo:
    """Train a small CNN, register it as a new version of `digits`, and export that to `digits-frozen`."""
    services = Services(config)
    _ = services.signing_key
    with services.tracking.logging_to("digits"):
        log.info("Training a small CNN on scikit-learn's handwritten digits")
        from coldchain.examples.digits import train

        uri, accuracy = train()
    exported = export(uri, config=services.settings)
    return Demo(accuracy=accuracy, export=exported, tracking_uri=services.tracking.shown_uri)
