"""`export`: all five stages on one machine."""

from coldchain.config.recipe import Recipe
from coldchain.config.settings import Config
from coldchain.workflows import pipeline
from coldchain.workflows.services import Services
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.publish.publishing import Export


def export(model_uri: str, recipe: Recipe | None = None, *, config: Config = None) -> Export:
    """Freeze, check, sign and register `models:/NAME/VERSION` or `models:/NAME@ALIAS` as a version of `NAME-frozen`.

    The keys set in `recipe` replace those of the model's recipe in the settings. TensorFlow runs in a child process.
    Exporting the same thing again returns the same version and builds nothing. A failure publishes nothing.
    """
    uri, services = ModelUri.parse(model_uri), Services(config)
    _ = services.signer  # a missing or untrusted key should show before the work, not after it
    return pipeline.run(services, pipeline.attempt_at(services, uri, recipe), recipe)
