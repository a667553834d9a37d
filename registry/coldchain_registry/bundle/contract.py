"""signature.json: what a model takes and gives."""

from coldchain_registry.bundle.documents import Document, Record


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
