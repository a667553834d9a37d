"""The user's own inputs: read from a file or a folder, held to the contract, and handed out a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coldchain.compiler.checks.probes.samples.fitting import Block, Inputs, Labelling, batch_rows, batches, conform
from coldchain.compiler.checks.probes.samples.numpy_files import numpy_blocks, numpy_feeds, numpy_specs
from coldchain.compiler.checks.probes.samples.tables import table_blocks, table_feeds
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import UsageError

__all__ = ["Labelling", "conform", "labelled_batches", "read_labelled", "read_samples", "sample_specs"]

_TABLES = (".csv", ".tsv", ".txt")
_NUMPY = (".npz", ".npy")


def read_samples(path: Path, inputs: Inputs, pixel_range: tuple[float, float] = (0, 255)) -> Iterator[Arrays]:
    """Each feed has every input, except that a folder of images gives only those that an image can."""
    if path.is_dir():
        from coldchain.compiler.checks.probes.samples.images import image_feeds

        return image_feeds(path, inputs, pixel_range)
    if path.suffix.lower() in _TABLES:
        return table_feeds(path, inputs)
    if path.suffix.lower() in _NUMPY:
        return numpy_feeds(path, inputs)
    raise UsageError(f"Cannot read the samples {path.name}. They must be .npz, .npy, .csv or a folder of images.")


def read_labelled(path: Path, inputs: Inputs, labelling: Labelling) -> Iterator[Block]:
    """Inputs with their labels and slices, a block at a time, so that the file may be larger than memory."""
    if path.suffix.lower() in _TABLES:
        return table_blocks(path, inputs, labelling)
    if path.suffix.lower() == ".npz":
        return numpy_blocks(path, inputs, labelling)
    raise UsageError(f"Cannot read the labelled data {path.name}. It must be .csv, .tsv or .npz.")


def labelled_batches(path: Path, inputs: Inputs, label: str) -> Iterator[Block]:
    """Labelled samples as feeds. Where the model fixes its batch size, labels are repeated with their rows."""
    for block in read_labelled(path, inputs, Labelling(label)):
        start = 0
        for feed, count in batches(block.inputs, inputs, batch_rows(sum(x[:1].nbytes for x in block.inputs.values()))):
            size = max(len(value) if value.ndim else 1 for value in feed.values())
            rows = np.arange(start, start + size) % len(block.numbers)
            yield Block(block.numbers[rows], feed, {label: block.others[label][rows]}, block.delimiter)
            start += count


def sample_specs(path: Path | None, label: str | None = None) -> dict[str, TensorSpec]:
    """The inputs that samples imply, for a model that does not declare its own. Only arrays say enough."""
    specs = numpy_specs(path) if path and path.is_file() and path.suffix.lower() in _NUMPY else {}
    return {name: spec for name, spec in specs.items() if name != label}
