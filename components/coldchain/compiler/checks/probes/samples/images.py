"""Samples that are a folder of images."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from coldchain.compiler.checks.probes.samples.fitting import Inputs, batch_rows, listed
from coldchain.runtimes.arrays import Array, Arrays, numpy_dtype
from coldchain_registry.bundle import TensorSpec
from coldchain_registry.errors import UsageError

_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA", None: "RGB"}


def image_feeds(folder: Path, inputs: Inputs, pixel_range: tuple[float, float]) -> Iterator[Arrays]:
    """Images go to the one input that can take them, and their height and width to any like `image_shape[2]`."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _ENDINGS and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise UsageError(f"The samples folder {folder.name} holds no images ({', '.join(_ENDINGS)}).")
    takers = [name for name, spec in inputs.items() if _axes(spec)]
    takers = takers or [name for name, spec in inputs.items() if spec.dtype == "string" and len(spec.shape or ()) < 2]
    if len(takers) != 1:
        raise UsageError(
            f"A folder of images needs a model with one image input, and this one takes {listed(inputs)}. "
            "Pass an .npz file instead."
        )
    name, spec = takers[0], inputs[takers[0]]
    sizes = {
        key: item
        for key, item in inputs.items()
        if item.shape in ((2,), (1, 2), (None, 2)) and re.search(r"(?i)(shape|size)s?$", key)
    }
    for batch in _batches(files, spec, alone=len(inputs) > 1):
        if spec.dtype == "string":
            yield {name: np.array([file.read_bytes() for file in batch], object).reshape([-1] * len(spec.shape or ()))}
            continue
        pixels, originals = zip(*(_read(file, spec, pixel_range) for file in batch), strict=True)
        feed = {name: pixels[0] if len(spec.shape or "NHWC") == 3 and _axes(spec) != "NHW" else np.stack(pixels)}
        for key, item in sizes.items():
            feed[key] = np.array(originals if len(item.shape or ()) == 2 else originals[0], numpy_dtype(item.dtype))
        yield feed


def _axes(spec: TensorSpec) -> str | None:
    """What each axis of an input is, if it can take an image."""
    shape = (None,) * 4 if spec.shape is None else spec.shape
    if spec.dtype in ("string", "bool") or len(shape) not in (3, 4):
        return None
    batch = "N" * (len(shape) - 3)
    if shape[-1] in (1, 3, 4):
        return f"{batch}HWC"
    if shape[-3] in (1, 3) and (batch or shape[0] == 3):
        return f"{batch}CHW"
    if shape[-1] is None:
        return f"{batch}HWC"
    return "NHW" if not batch and shape[0] in (None, 1) else None


def _batches(files: list[Path], spec: TensorSpec, *, alone: bool) -> Iterator[list[Path]]:
    shape = spec.shape or ()
    fixed = shape[0] if (_axes(spec) or "N").startswith("N") and shape else None
    if fixed:  # the last batch is filled up from the first images
        yield from (
            [files[index % len(files)] for index in range(start, start + fixed)]
            for start in range(0, len(files), fixed)
        )
        return
    stackable = (_axes(spec) or "").startswith("N") and shape and None not in shape[1:] and not alone
    rows = batch_rows(4 * int(np.prod([size or 1 for size in shape]))) if stackable else 1
    yield from (files[start : start + rows] for start in range(0, len(files), rows))


def _read(file: Path, spec: TensorSpec, pixel_range: tuple[float, float]) -> tuple[Array, tuple[int, int]]:
    """An image as one example of the input, stretched to its size, and the height and width that it had."""
    axes = _axes(spec) or ""
    sizes = dict(zip(axes, spec.shape or (None,) * 4, strict=True))
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16"):  # converting would clip it
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert(_MODES[sizes.get("C", 1)])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"Cannot read the sample image {file.name}: {error}") from error
    resized = image.resize((sizes["W"] or image.width, sizes["H"] or image.height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized) if axes == "NHW" else np.atleast_3d(np.asarray(resized))
    if axes.endswith("CHW"):
        pixels = pixels.transpose(2, 0, 1)
    if "float" in spec.dtype:
        pixels = pixel_range[0] + pixels * ((pixel_range[1] - pixel_range[0]) / 255)
    elif spec.dtype == "int8":
        pixels = pixels.astype(np.int16) - 128
    return pixels.astype(numpy_dtype(spec.dtype)), (image.height, image.width)
