"""Validating an event against the classes that OpenLineage generates from its schema, which it does not ship."""

import enum
import typing
from urllib.parse import urlsplit

import attr
from openlineage.client import event_v2
from openlineage.client.facet_v2 import dataset_version_dataset, error_message_run
from openlineage.client.generated.base import BaseFacet

FACETS = {
    "version": dataset_version_dataset.DatasetVersionDatasetFacet,
    "errorMessage": error_message_run.ErrorMessageRunFacet,
}


def validate(value, kind=event_v2.RunEvent):
    """Each required field is there, no other than the known ones is, and each has its type and format."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if type(None) in inner:
        return validate(value, inner[0])
    if origin is list:
        assert isinstance(value, list)
        return [validate(item, inner[0]) for item in value]
    if origin is dict:  # facets. The client adds some of its own
        assert all(urlsplit(facet[key]).scheme for facet in value.values() for key in ("_producer", "_schemaURL"))
        assert all(issubclass(FACETS[name], inner[1]) for name in value.keys() & FACETS.keys())
        return {name: validate(value[name], FACETS[name]) for name in value.keys() & FACETS.keys()}
    if issubclass(kind, enum.Enum):
        return kind(value)
    if not attr.has(kind):
        assert isinstance(value, kind)
        return value
    fields, types = attr.fields_dict(kind), typing.get_type_hints(kind)
    if issubclass(kind, BaseFacet | event_v2.RunEvent):
        prefix = "_" if issubclass(kind, BaseFacet) else ""
        assert value[f"{prefix}schemaURL"] == kind._get_schema() and urlsplit(value[f"{prefix}producer"]).scheme
    assert value.keys() <= fields.keys()
    return kind(**{fields[key].alias: validate(item, types[key]) for key, item in value.items() if fields[key].init})
