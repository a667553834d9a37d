"""Recipe keys that say what to check on, and how strictly."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, FiniteFloat, field_validator

from coldchain_registry.options import Options

EVERY_OUTPUT = "*"


def _by_output(value: Any) -> Any:
    """Read a number, `["OUTPUT=NUMBER", "NUMBER"]` as on the command line, or a table."""
    if isinstance(value, dict):
        return value
    tolerances = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        name, _, number = (part.strip() for part in str(item).rpartition("="))
        if (name or EVERY_OUTPUT) in tolerances:
            raise ValueError(f"the tolerance of {name or 'every output'} is given twice")
        tolerances[name or EVERY_OUTPUT] = number
    return tolerances


Tolerance = Annotated[float, Field(ge=0, lt=1)]


class CheckOptions(Options):
    samples: Path | None = None
    pixel_range: tuple[FiniteFloat, FiniteFloat] = (0, 255)
    publish_samples: bool = False
    tolerances: Annotated[dict[str, Tolerance], BeforeValidator(_by_output)] = {}

    @field_validator("pixel_range", mode="before")
    @classmethod
    def _two_numbers(cls, value: Any) -> Any:
        bounds = value.split(",") if isinstance(value, str) else value
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise ValueError(f"{value!r} is not LOW,HIGH")
        return bounds
