"""The SavedModel, run as TensorFlow Serving runs it: in a session, by the names in its own signature."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from coldchain.runtimes.arrays import Json, Runner
from coldchain.runtimes.graphdef import named_runner, session_config


@contextmanager
def open_savedmodel(file: Path, contract: Json, options: Json) -> Iterator[Runner]:
    import tensorflow as tf

    config = session_config(options.get("threads", 0)) if options.get("cpu_only") else None
    with closing(tf.compat.v1.Session(graph=tf.Graph(), config=config)) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(file.parent)).signature_def["serving_default"]
        inputs = {name: info.name for name, info in signature.inputs.items()}
        outputs = {name: info.name for name, info in signature.outputs.items()}
        fetches = {name: outputs[name] for name in contract["outputs"]}
        del signature  # which keeps a copy of the weights alive
        yield named_runner(session, inputs, fetches)
