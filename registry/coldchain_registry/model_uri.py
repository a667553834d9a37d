"""`models:/NAME/VERSION` and `models:/NAME@ALIAS`."""

import re
from dataclasses import dataclass
from typing import Self

from coldchain_registry.errors import UsageError

EXPORT_SUFFIX = "-frozen"
_FORM = re.compile(r"models:/(?P<name>[^/]+?)(?:/(?P<version>[0-9]{1,9})|@(?P<alias>[\w-]+))")


@dataclass(frozen=True)
class ModelUri:
    name: str
    version: int | None = None
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _FORM.fullmatch(text.strip())
        if not match:
            raise UsageError(f"{text!r} is not a model URI. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
        return cls(match["name"], int(match["version"]) if match["version"] else None, match["alias"])

    def __str__(self) -> str:
        return f"models:/{self.name}@{self.alias}" if self.alias else f"models:/{self.name}/{self.version}"
