"""Values that travel as JSON."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from coldchain_registry.errors import UsageError, VerificationFailed


class Record(BaseModel):
    """An immutable value that travels as JSON."""

    model_config = ConfigDict(frozen=True)


class Document(Record):
    """A record that is one file of a bundle."""

    file_name: ClassVar[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file_name
        if not path.is_file():
            raise UsageError(f"{folder} is not a Coldchain bundle: it has no {cls.file_name}.")
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise VerificationFailed(f"{path} is damaged: {error.errors()[0]['msg']}.") from error

    def write(self, folder: Path) -> None:
        (folder / self.file_name).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
