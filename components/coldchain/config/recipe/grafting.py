"""Recipe keys that add pre- and post-processing to a model."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import UsageError, suggestion
from coldchain_registry.options import Options

YOLO = "yolo"
_DTYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "bfloat16", "bool", "string"),
)


class Function(Options):
    """A function in a file of the user's, or with no file a built-in one."""

    file: Path | None = None
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, dict) and not value.get("file") and value.get("name") != YOLO:
            raise ValueError(f"a function needs a file, unless it is {YOLO}")
        if not isinstance(value, str):
            return value
        file, _, name = value.strip().rpartition(":")
        if not file and name.lower() == YOLO:
            return {"name": YOLO}
        if not file or not name.isidentifier():
            raise ValueError(f"{value!r} is neither FILE.py:FUNCTION nor {YOLO}")
        return {"file": file, "name": name}

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.file else self.name


def input_spec(text: str) -> TensorSpec:
    """Read `DTYPE[DIMS]`. A dynamic dimension is `?`, `None` or -1, and a scalar has no dimensions."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[(.*)\])?\s*", text)
    sizes = [size.strip().lower() for size in match[2].split(",")] if match and (match[2] or "").strip() else []
    if (
        not match
        or len(sizes) > 16
        or not all(re.fullmatch(r"[1-9][0-9]{0,8}|\?|none|null|-1", size) for size in sizes)
    ):
        raise ValueError(f"{text!r} is not DTYPE[DIMS], such as float32[2] or uint8[?,?,3]")
    if match[1] not in _DTYPES:
        raise ValueError(f"there is no type {match[1]!r}.{suggestion(match[1], _DTYPES)}")
    return TensorSpec(tensor="", dtype=match[1], shape=tuple(int(size) if size.isdigit() else None for size in sizes))


def _named(value: Any, form: str) -> Any:
    """Read `["NAME=TEXT"]`, as on the command line."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return value
    pairs = {}
    for item in map(str, items):
        name, equals, text = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise ValueError(f"{item!r} is not {form}")
        if name in pairs:
            raise ValueError(f"{name!r} is given twice")
        pairs[name] = text
    return pairs


def _inputs(value: Any) -> Any:
    pairs = _named(value, "NAME=DTYPE[DIMS]")
    return (
        {name: input_spec(str(text)).describe() for name, text in pairs.items()} if isinstance(pairs, dict) else pairs
    )


def _parameters(value: Any) -> Any:
    """On the command line a value is JSON if it reads as such, and otherwise text."""

    def read(text: str) -> Any:
        try:
            return json.loads(text.lower() if text in ("True", "False") else text)
        except (ValueError, RecursionError):
            return text

    pairs = _named(value, "NAME=VALUE")
    return pairs if pairs is value else {name: read(text) for name, text in pairs.items()}


NewInputs = Annotated[dict[str, str], BeforeValidator(_inputs)]
Parameters = Annotated[dict[str, JsonValue], BeforeValidator(_parameters)]


class GraftOptions(Options):
    graft: Function | None = None
    graft_inputs: NewInputs = {}
    graft_params: Parameters = {}
    pre_graft: Function | None = None
    pre_graft_inputs: NewInputs = {}
    pre_graft_params: Parameters = {}
    anchors: tuple[Annotated[float, Field(gt=0, allow_inf_nan=False)], ...] | Path | None = None

    @field_validator("anchors", mode="before")
    @classmethod
    def _inline_anchors(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"[\d.,\s\[\]()]+", value):
            return re.findall(r"[\d.]+", value)
        if isinstance(value, list | tuple):
            return [number for item in value for number in (item if isinstance(item, list | tuple) else [item])]
        return value

    def require_whole_grafts(self) -> None:
        """Not a validator, because a flag may set one of these keys and the recipe file another."""
        built_in = self.graft is not None and self.graft.file is None
        for_graft = self.graft_inputs or self.graft_params
        for_pre_graft = self.pre_graft_inputs or self.pre_graft_params
        mistakes = {
            "--graft-input and --graft-param need --graft.": for_graft and not self.graft,
            "--pre-graft-input and --pre-graft-param need --pre-graft.": for_pre_graft and not self.pre_graft,
            f"{YOLO} decodes a model's outputs, so it goes with --graft.": self.pre_graft and not self.pre_graft.file,
            f"--anchors needs --graft {YOLO}.": self.anchors and not built_in,
            f"--graft {YOLO} needs --anchors: a file, or numbers like 10,14,23,27.": built_in and not self.anchors,
        }
        for message, made in mistakes.items():
            if made:
                raise UsageError(message)
