"""Reading TensorFlow's protocol buffers from files, in binary or text form."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.graph.graphdef import fits_one_file
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain_registry.errors import Refused

_LFS_POINTER = b"version https://git-lfs"


def head_of(path: Path) -> bytes:
    """The first bytes of a file, which must be a real one and not a stand-in."""
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(_LFS_POINTER):
        raise Refused(f"{path.name} is a Git LFS pointer, not the file itself.\n  Run `git lfs pull`.")
    return head


def is_text(head: bytes) -> bool:
    return b"{" in head and not any(byte < 9 or 13 < byte < 32 for byte in head)


def read_proto(path: Path, kind: Any) -> Skeleton:
    if not fits_one_file(size := path.stat().st_size):
        raise Refused(
            f"{path.name} has {size / 2**30:.1f} GiB, and TensorFlow reads no protobuf of over 2 GiB.\n"
            "  Name the SavedModel, checkpoint or Keras file that it was made from."
        )
    try:
        if is_text(head_of(path)):
            return Skeleton(text_format.Parse(path.read_text(encoding="utf-8-sig"), kind(), allow_unknown_field=True))
        return Skeleton.read(path, kind)
    except (message.DecodeError, text_format.ParseError, UnicodeError, RecursionError) as error:
        raise Refused(
            f"{path.name} is truncated, damaged or not a {kind.__name__} ({brief(error, 120)}).\n"
            "  Save or copy it again."
        ) from error


def require_checkpoint(prefix: Path) -> None:
    files = [
        path
        for path in prefix.parent.iterdir()
        if path.name.startswith((f"{prefix.name}.data", f"{prefix.name}.index"))
    ]
    for path in files:
        head_of(path)
    if len(files) < 2 and not prefix.is_file():  # the oldest checkpoints are one file
        raise Refused(f"its weights are missing: {prefix.name}.index and {prefix.name}.data-* must both be there.")


def load_failure(error: Exception) -> Refused:
    if isinstance(error, tf.errors.DataLossError | tf.errors.OutOfRangeError | IndexError):
        return Refused(f"its weights are truncated or damaged ({brief(error, 120)}).\n  Save or copy it again.")
    return Refused(f"TensorFlow cannot load it: {brief(error)}")
