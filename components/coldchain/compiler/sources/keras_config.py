"""What a Keras file says of itself, read within limits and before Keras opens it."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from coldchain.compiler.graph.errors import brief
from coldchain.compiler.sources.archive import require_unpackable
from coldchain.compiler.sources.base import Request
from coldchain_registry.errors import Refused

ZIP, HDF5 = b"PK\x03\x04", b"\x89HDF"
MAX_JSON_BYTES = 64 << 20
MAX_JSON_CONTAINERS = 2_000_000
MAX_EXPANSION = 20
"""Keras does not compress, and trained weights hardly can be. Any archive may unpack to `MAX_JSON_BYTES`."""
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, RuntimeError)
_WEIGHTS_ONLY = (
    "it holds only weights, and no architecture.\n  Save the whole model with model.save(), not save_weights()."
)


def describe(request: Request) -> tuple[int, str, Any]:
    """The major version of the Keras that saved the file, the ending that fits its content, and its configuration."""
    path = request.path
    with path.open("rb") as file:  # h5py.is_hdf5 also looks further in, where an archive's weights may start
        is_hdf5 = file.read(len(HDF5)) == HDF5
    try:
        version, config = _describe_hdf5(path) if is_hdf5 else _describe_archive(path)
        if not isinstance(version, str):
            raise ValueError("it does not say which Keras saved it")
        if not (isinstance(config.get("class_name"), str) and isinstance(config.get("config"), dict | list)):
            raise ValueError(f"its {'model_config' if is_hdf5 else 'config.json'} does not describe a model")
    except _DAMAGE as error:
        raise Refused(f"{path.name} is truncated or damaged ({brief(error)}).\n  Save or copy it again.") from error
    return 3 if version.startswith("3") else 2, ".h5" if is_hdf5 else ".keras", config


def _describe_hdf5(path: Path) -> tuple[str, Any]:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise Refused(_WEIGHTS_ONLY)
        version, config = file.attrs.get("keras_version", "2"), file.attrs["model_config"]
        if not (isinstance(version, str | bytes) and isinstance(config, str | bytes)):
            raise ValueError("its keras_version or model_config is not text")
        return tf.compat.as_str(version), _json_object(tf.compat.as_bytes(config), "model_config")


def _describe_archive(path: Path) -> tuple[Any, Any]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        require_unpackable(len(members), size)
        if "config.json" not in archive.namelist():
            raise Refused(
                f"{path.name} is a zip archive, but not a Keras model.\n  Unpack it and name the model in it."
            )
        for member in members:
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others are read unbounded
                raise ValueError(f"its {member.filename} is compressed in a way that Keras never uses")
        metadata, config = (_json_member(archive, name) for name in ("metadata.json", "config.json"))
        if size > max(MAX_JSON_BYTES, MAX_EXPANSION * path.stat().st_size):
            largest = max(members, key=lambda member: member.file_size)
            raise Refused(
                f"{path.name} unpacks to {size >> 20:,} MiB, most of all {largest.filename}, which is over the limit "
                f"of {MAX_EXPANSION} times its size.\n  Save it again with model.save(), and do not compress it."
            )
        return metadata.get("keras_version"), config


def _json_member(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    _require_short(archive.getinfo(name).file_size, name)
    with archive.open(name) as member:
        return _json_object(member.read(MAX_JSON_BYTES + 1), name)  # the declared size may be false


def _json_object(content: bytes, name: str) -> dict[str, Any]:
    _require_short(len(content), name)
    if content.count(b"[") + content.count(b"{") > MAX_JSON_CONTAINERS:  # each takes far more memory than text
        raise Refused(f"its {name} is over the limit of {MAX_JSON_CONTAINERS:,} lists and objects.")
    try:
        document = json.loads(content)
    except RecursionError as error:
        raise ValueError(f"its {name} is nested too deeply") from error
    except ValueError as error:
        raise ValueError(f"its {name} is not JSON: {error}") from error
    if not isinstance(document, dict):
        raise ValueError(f"its {name} is not a JSON object")
    return document


def _require_short(size_bytes: int, name: str) -> None:
    if size_bytes > MAX_JSON_BYTES:
        raise Refused(
            f"its {name} has {size_bytes >> 20:,} MiB, which is over the limit of {MAX_JSON_BYTES >> 20} MiB.\n"
            "  If a layer's configuration holds a large table, make that a weight and save the model again."
        )


def weight_bytes(path: Path) -> int:
    """The size of the weights in an HDF5 file or an unpacked archive, less the optimizer's; or of any other file."""
    path = path / "model.weights.h5" if path.is_dir() else path
    sizes: dict[str, int] = {}
    try:
        with h5py.File(path) as file:
            file.visititems(lambda name, item: sizes.update({name: getattr(item, "nbytes", 0)}))
    except _DAMAGE:  # if the weights are damaged, Keras will say how
        return path.stat().st_size if path.exists() else 0
    return sum(size for name, size in sizes.items() if not name.startswith("optimizer"))
