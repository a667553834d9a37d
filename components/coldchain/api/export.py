"""`export`: all five stages on one machine."""

from coldchain.config.recipe import Recipe
from coldchain.config.settings import Config
from coldchain.workflows import pipeline
from coldchain.workflows.services import Services
from coldchain_registry.mlflow.model_uri import export_name, parse_source
from coldchain_registry.publish.publishing import Export


def export(model_uri: str, recipe: Recipe | None = None, *, name: str | None = None, config: Config = None) -> Export:
    """Freeze, check, sign and register a model from MLflow as a version of `NAME-frozen`.

    `model_uri` is `models:/NAME/VERSION`, `models:/NAME@ALIAS` or `models:/NAME/STAGE`. With `name` as NAME, it may
    also be `models:/m-ID` or `runs:/ID/PATH`.
    The keys set in `recipe` replace those of the model's recipe in the settings. TensorFlow runs in a child process.
    Exporting the same thing again returns the same version and builds nothing. A failure publishes nothing.
    """
    uri, services = parse_source(model_uri), Services(config)
    name = export_name(uri, name)
    _ = services.signer  # a missing or untrusted key should show before the work, not after it
    return pipeline.run(services, pipeline.attempt_at(services, uri, recipe, name), recipe)
