"""The base of every model that a user types: a wrong key or value is an error that says what was meant."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from coldchain_registry.errors import UsageError, suggestion


class InvalidOptions(ValidationError, UsageError):
    """A wrong key or value, which can be caught as either class."""

    @classmethod
    def like(cls, error: ValidationError) -> Self:
        """The same errors as `error`. pydantic can rebuild from their type's name only those that have a URL."""
        details: list[Any] = [
            item if "url" in item else {**item, "type": PydanticCustomError(item["type"], item["msg"], item.get("ctx"))}
            for item in error.errors()
        ]
        return cls.from_exception_data(error.title, details)


def reject_unknown_keys(model: type[BaseModel], keys: Any) -> Any:
    for key in keys if isinstance(keys, dict) else ():
        if key not in model.model_fields:
            raise ValueError(f"there is no key {key!r}.{suggestion(key, model.model_fields, count=1)}")
    return keys


def usage_error(where: str, error: ValidationError) -> UsageError:
    lines = [
        ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")]))
        for item in error.errors()
    ]
    return UsageError("\n  ".join([f"{where}:", *lines]))


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        return reject_unknown_keys(cls, keys)

    @classmethod
    def of(cls, **keys: Any) -> Self:
        """Build from keys as a user typed them, raising `UsageError` for a wrong one."""
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            raise usage_error(f"Wrong {cls.__name__.lower()}", error) from error
