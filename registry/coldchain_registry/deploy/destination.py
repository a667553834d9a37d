"""Where to deploy, as a user types it."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from coldchain_registry.options import Options

LayoutName = Literal["tfserving", "triton"]
SERVED_VARIANTS: dict[LayoutName, str] = {"tfserving": "savedmodel", "triton": "onnx"}
DEFAULT_KEEP = 3


class Destination(Options):
    to: str
    """A folder or `s3://bucket/prefix`, which holds one folder for each model."""
    layout: LayoutName
    keep: Annotated[int, Field(ge=1, strict=True)] = DEFAULT_KEEP
    """How many versions stay, the served one included."""

    @field_validator("to")
    @classmethod
    def _folder_or_bucket(cls, to: str) -> str:
        if re.fullmatch(r"s3://[^/\s]+(/[^/]+)*/*", to):
            return to.rstrip("/")
        if not to.strip() or "\0" in to or re.match(r"\w\w+:/", to):
            raise ValueError(f"{to!r} is neither s3://bucket/prefix nor a folder")
        return to

    @property
    def variant(self) -> str:
        """The variant of an export that the server is given."""
        return SERVED_VARIANTS[self.layout]

    def anchored(self, folder: Path) -> Self:
        """With `to` as an absolute path, if it is a path. A relative one starts from `folder`."""
        if self.to.startswith("s3://"):
            return self
        return self.model_copy(update={"to": str((folder / Path(self.to).expanduser()).resolve())})
