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


@contextmanager
def open_graphdef(file: Path, contract: Json, options: Json) -> Iterator[Runner]:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read_bytes()), name="")
    config = session_config(options.get("threads", 0)) if options.get("cpu_only") else None
    fetches = {name: spec["tensor"] for name, spec in contract["outputs"].items()}

    def run(feed: Arrays) -> Arrays:
        tensors = {spec["tensor"]: feed[name] for name, spec in contract["inputs"].items()}
        return {name: as_array(value) for name, value in session.run(fetches, tensors).items()}

    # `with session` would make its graph the default one, and so switch eager execution off for the caller.
    with closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
        yield run
