"""What an MLflow model folder says about the model in it. Its flavor fields mislead, so they choose nothing."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import Refused
from coldchain_registry.mlflow.wrappers import wrapper_kind


@dataclass(frozen=True)
class MlflowModel:
    folder: Path
    fields: dict[str, Any]

    @classmethod
    def at(cls, folder: Path) -> Self | None:
        if not (folder / "MLmodel").is_file():
            return None
        try:
            fields = yaml.safe_load((folder / "MLmodel").read_bytes())
        except (yaml.YAMLError, RecursionError):
            fields = None
        sections = ("flavors", "saved_input_example_info")
        if not isinstance(fields, dict) or not all(isinstance(fields.get(key) or {}, dict) for key in sections):
            raise Refused("its MLmodel file is truncated or damaged.\n  Log the model again.")
        return cls(folder, fields)

    @property
    def flavors(self) -> list[str]:
        return sorted(self.fields.get("flavors") or ())

    def flavor(self, name: str) -> dict[str, Any]:
        fields = (self.fields.get("flavors") or {}).get(name)
        return fields if isinstance(fields, dict) else {}

    @property
    def kind(self) -> str | None:
        """What kind of wrapper it is, if it has code of its own around its network."""
        return wrapper_kind(self.fields)

    @property
    def artifacts(self) -> dict[str, Path]:
        """A wrapper's files and folders, by the names that they were logged under."""
        listed = self.flavor("python_function").get("artifacts")
        items = listed.items() if isinstance(listed, dict) else ()
        return {str(name): self.folder / str(item.get("path")) for name, item in items if isinstance(item, dict)}

    @property
    def code(self) -> Path:
        return self.folder / str(self.flavor("python_function").get("code") or "code")

    @property
    def python(self) -> str | None:
        """The series of the Python that logged it, such as 3.10."""
        match = re.match(r"\d+\.\d+", str(self.flavor("python_function").get("python_version")))
        return match[0] if match else None

    @property
    def pickles(self) -> list[Path]:
        return sorted(self.folder.glob("data/*custom_objects.cloudpickle"), reverse=True)  # the model's own last

    def input_specs(self) -> dict[str, TensorSpec]:
        """The inputs of a tensor-based signature."""
        with _reading("signature"):
            columns = json.loads((self.fields.get("signature") or {}).get("inputs") or "[]")
            return {
                column.get("name") or "input": TensorSpec(
                    tensor="",
                    dtype={"str": "string", "object": "string", "bytes": "string"}.get(spec["dtype"], spec["dtype"]),
                    shape=tuple(None if size < 0 else size for size in spec["shape"]),
                )
                for column in columns
                if (spec := column.get("tensor-spec"))
            }

    def input_example(self) -> Any:
        """The logged example as nested lists, or a dict of them by input or column name. None if there is none."""
        info = self.fields.get("saved_input_example_info") or {}
        file = self.folder / Path(str(info.get("artifact_path") or "")).name
        if not file.is_file():
            return None
        with _reading(f"input example {file.name}"):
            example = json.loads(file.read_bytes())
            example = example["inputs"] if info.get("params") else example
            if isinstance(example, dict) and "data" in example and set(example) <= {"columns", "data", "index"}:
                if "columns" not in example:
                    return example["data"]
                return {str(name): [row[i] for row in example["data"]] for i, name in enumerate(example["columns"])}
        return example.get("inputs", example) if isinstance(example, dict) and len(example) == 1 else example


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Turn the errors of reading JSON of an unexpected shape into a refusal."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Refused(f"its {what} is truncated or damaged.\n  Log the model again.") from error
