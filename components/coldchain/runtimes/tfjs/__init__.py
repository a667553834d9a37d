"""Running a graph model in a Node process. Each message either way is a line of JSON and then the tensors' bytes."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import IO, Any

from coldchain.config.requirements import missing
from coldchain.isolation import raise_if_stopped
from coldchain.isolation.variables import child_environment
from coldchain.runtimes.arrays import Array, Arrays, Json, Runner, numpy_dtype
from coldchain.runtimes.tfjs.encoding import decode, encode
from coldchain.runtimes.tfjs.packages import tfjs_packages
from coldchain_registry.errors import MissingExtra

# The plain JavaScript back end, which the conformance tests cover, needs up to half a minute for one image through a
# large network. So the check runs such a model in WebAssembly, but for the calls that it is known to get wrong.
WASM_FROM_BYTES = 2 << 20


class TfjsError(RuntimeError):
    """TF.js could not load or run the model."""


@contextmanager
def open_tfjs(file: Path, contract: Json, options: Json) -> Iterator[Runner]:
    if reason := missing("tfjs"):
        raise MissingExtra(reason)
    quick = (
        options.get("checking") and sum(path.stat().st_size for path in file.parent.glob("*.bin")) >= WASM_FROM_BYTES
    )
    lock = threading.Lock()
    environment = child_environment() | {"NODE_PATH": str(tfjs_packages(options["machine"]))}
    with (
        resources.as_file(resources.files(__package__) / "runner.cjs") as script,
        tempfile.TemporaryFile() as noise,
        subprocess.Popen(
            ["node", script, file.absolute(), json.dumps(list(contract["outputs"]))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=environment,
        ) as node,
    ):

        def run(feed: Arrays) -> Arrays:
            assert node.stdin
            with lock:
                with suppress(BrokenPipeError):  # reading the answer says why
                    _send(node.stdin, feed, bool(quick) and all(map(_is_ordinary, feed.values())))
                results = _receive(node, noise)
            return {name: _as_declared(results[name], spec["dtype"]) for name, spec in contract["outputs"].items()}

        try:
            _receive(node, noise)  # an empty answer, once the model is loaded
            yield run
        finally:
            node.kill()


def _is_ordinary(value: Array) -> bool:
    return value.size > 0 and (value.dtype == object or bool((abs(value.astype(float)) < 2**24).all()))


def _send(pipe: IO[bytes], feed: Arrays, wasm: bool) -> None:
    encoded = {name: encode(value) for name, value in feed.items()}
    specs = [{"name": name, "shape": feed[name].shape, "dtype": dtype} for name, (dtype, _) in encoded.items()]
    data = b"".join(data for _, data in encoded.values())
    pipe.write(json.dumps({"specs": specs, "bytes": len(data), "wasm": wasm}).encode() + b"\n" + data)
    pipe.flush()


def _receive(node: "subprocess.Popen[bytes]", noise: IO[bytes]) -> Arrays:
    pipe = node.stdout
    assert pipe
    if not (line := pipe.readline()):
        raise_if_stopped("Node", node.wait())
        noise.seek(0)
        raise TfjsError(f"Node stopped: {noise.read(400).decode(errors='replace')}")
    answer = json.loads(line)
    if "error" in answer:
        raise TfjsError(answer["error"])
    return {spec["name"]: decode(pipe.read(spec["bytes"]), spec["dtype"], spec["shape"]) for spec in answer["specs"]}


def _as_declared(value: Any, dtype: str) -> Any:
    """TF.js has one integer and one float type. A value that its declared type cannot hold is left to fail."""
    declared = value.astype(numpy_dtype(dtype))
    return declared if "float" in dtype or (declared == value).all() else value
