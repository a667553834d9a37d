"""Recipe keys that say which part of a source to freeze, and how to open it."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from coldchain_registry.options import Options

LOGGED = "logged"


def _path_as_text(value: Any) -> Any:
    """An interpreter is not among the files that a recipe carries with it."""
    return str(value) if isinstance(value, Path) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _pairs(value: Any, info: ValidationInfo) -> Any:
    """Read `["NAME=TENSOR", "TENSOR"]` and `["TENSOR=VALUE"]`, as on the command line, or a table of the same."""
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else str(item).lower() for key, item in value.items()}
    if not isinstance(items := _listed(value), list | tuple):
        return value
    pairs: dict[str, str] = {}
    for item in map(str, items):
        key, equals, rest = (part.strip() for part in item.partition("="))
        if not equals and info.field_name != "pins":
            key, rest = key.removesuffix(":0").replace(":", "_"), key
        if not key or not rest:
            raise ValueError(f"{item!r} is not {'TENSOR=VALUE' if info.field_name == 'pins' else '[NAME=]TENSOR'}")
        if key in pairs:
            raise ValueError(f"{key!r} is given twice")
        pairs[key] = rest
    return pairs


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]


class SourceOptions(Options):
    signature: str | None = None
    tags: Names = ()
    inputs: Pairs = {}
    outputs: Pairs = {}
    pins: Pairs = {}
    custom_objects: Path | None = None
    trust_source: bool = False
    source_env: Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)] | None = None
    unwrap: Annotated[str, Field(min_length=1)] | None = None
    explicit_state: bool = False
    optimize: bool = True
