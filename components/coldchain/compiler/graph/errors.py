"""Making TensorFlow's and Keras's exceptions fit in a message."""

import re

from coldchain_registry.errors import OutOfResources
from coldchain_registry.shortages import raise_if_shortage, require_temporary_room

NEEDS_ONEDNN = "TensorFlow needs oneDNN for that on a CPU: set TF_ENABLE_ONEDNN_OPTS=1."
# How TensorFlow's own CPU kernels, unlike oneDNN's, decline channels-first data and dilations.
_WITHOUT_ONEDNN = re.compile(
    r"CPU.*(only support.*ND?HWC|dilat\w+ rates)|only supports (the )?ND?HWC.*CPU|BackpropInputOp only supports NHWC"
)
# Runtimes other than TensorFlow have no exception type for this. LiteRT's "allocate tensors" is about shapes too.
_OUT_OF_MEMORY = re.compile(r"bad_alloc|bad allocation|Failed to allocate (?!tensors)|Array buffer allocation failed")


def raise_if_out_of_resources(error: BaseException) -> None:
    """Raise `OutOfResources` if a lack of memory or disk caused `error`, even one that is reported only as text."""
    if isinstance(error, OutOfResources):
        raise error
    raise_if_shortage(error)
    if _OUT_OF_MEMORY.search(str(error)):
        raise OutOfResources("This machine ran out of memory. Give the worker more.") from error


def needs_onednn(error: BaseException) -> bool:
    """Whether TensorFlow raised `error` for an op that it can run only with oneDNN."""
    return bool(_WITHOUT_ONEDNN.search(_one_line(error)))


def brief(error: BaseException, limit: int = 400) -> str:
    """The cause of a framework error on one line, without colours, stack traces and node definitions.

    The line becomes part of a verdict on a model, so a lack of memory or disk is raised as `OutOfResources` instead.
    """
    raise_if_out_of_resources(error)
    require_temporary_room()
    text = _one_line(error)
    cause = (text[:limit] + "..." if len(text) > limit else text) or type(error).__name__
    return f"{cause.removesuffix('.')}. {NEEDS_ONEDNN}" if needs_onednn(error) else cause


def _one_line(error: BaseException) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(getattr(error, "message", None) or error))
    text = re.sub(r"(?s)Detected at node .*?(most recent call last\):|unavailable>)", "", text)
    text = re.sub(r"<stack traces unavailable>|\{\{function_node \S+\}\}", "", text)
    text = re.split(r"Original stack trace|Arguments received by|Full object config", text)[0]
    lines = [line for line in text.splitlines() if not re.match(r"\s*(File \"|\[\[|Graph execution error)", line)]
    return " ".join(re.sub(r"\{\{\w+ (\S+)\}\}", r"\1", " ".join(lines)).split())
