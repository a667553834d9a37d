"""The frozen GraphDef, run in a TensorFlow session."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from coldchain.runtimes.arrays import Arrays, Json, Runner, as_array


def session_config(threads: int = 0) -> Any:
    """CPU only, so that a check gives the same verdict on every worker. Zero threads means TensorFlow's choice."""
    import tensorflow as tf

    return tf.compat.v1.ConfigProto(
        device_count={"GPU": 0},
        allow_soft_placement=True,
        intra_op_parallelism_threads=threads,
        inter_op_parallelism_threads=threads,
        use_per_session_threads=bool(threads),
    )


def named_runner(session: Any, inputs: dict[str, str], outputs: dict[str, str], pins: Arrays | None = None) -> Runner:
    """Feed and fetch tensors under other names. `pins` is fed on every call, by the tensors' own names."""
    fed, pinned = list(inputs.items()), pins or {}
    only = next(iter(outputs)) if len(outputs) == 1 else None

    def run(feed: Arrays) -> Arrays:
        tensors = {}
        for name, tensor in fed:
            tensors[tensor] = feed[name]
        tensors.update(pinned)
        if only is not None:  # a session takes longer over a collection of fetches
            return {only: as_array(session.run(outputs[only], tensors))}
        return {name: as_array(value) for name, value in session.run(outputs, tensors).items()}

    return run


@contextmanager
def open_graphdef(file: Path, contract: Json, options: Json) -> Iterator[Runner]:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read_bytes()), name="")
    config = session_config(options.get("threads", 0)) if options.get("cpu_only") else None
    inputs, outputs = (
        {name: spec["tensor"] for name, spec in contract[side].items()} for side in ("inputs", "outputs")
    )
    # `with session` would make its graph the default one, and so switch eager execution off for the caller.
    with closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
        yield named_runner(session, inputs, outputs)
