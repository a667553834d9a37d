"""MLflow's addresses: `models:/NAME/VERSION`, `models:/NAME@ALIAS`, `models:/NAME/latest`, and a server's."""

import re
from dataclasses import dataclass
from typing import Self

from coldchain_registry.errors import UsageError

EXPORT_SUFFIX = "-frozen"
_FORM = re.compile(r"models:/(?P<name>[^/]+?)(?:[/@](?i:latest)|/(?P<version>[0-9]{1,9})|@(?P<alias>[\w-]+))")


def without_login(address: str) -> str:
    return re.sub(r"//[^/]*@", "//", address)


@dataclass(frozen=True)
class ModelUri:
    """With neither a version nor an alias, it is the newest version."""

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
        if self.alias:
            return f"models:/{self.name}@{self.alias}"
        return f"models:/{self.name}/{'latest' if self.version is None else self.version}"
