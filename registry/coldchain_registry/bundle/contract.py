"""signature.json: what a model takes and gives."""

from collections.abc import Sequence

from coldchain_registry.bundle.documents import Document, Record


def shape_fits(allowed: Sequence[int | None] | None, shape: Sequence[int | None]) -> bool:
    """Whether every tensor of `shape` is one that `allowed` describes."""
    if allowed is None:
        return True
    return len(allowed) == len(shape) and all(size in (None, found) for size, found in zip(allowed, shape, strict=True))


class TensorSpec(Record):
    """One input or output. `None` is a dynamic dimension or, for the whole shape, an unknown rank."""

    tensor: str
    dtype: str
    shape: tuple[int | None, ...] | None

    def describe(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype}[{', '.join(sizes)}]"


class Contract(Document):
    """What a model takes and gives, under the source's names."""

    file_name = "signature.json"

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    state: dict[str, str] = {}
    """For explicit state: each state input, and the output to feed it on the next call."""
