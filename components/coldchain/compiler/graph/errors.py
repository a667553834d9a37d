"""Making TensorFlow's and Keras's exceptions fit in a message."""

import re

from coldchain_registry.shortages import raise_if_shortage, require_temporary_room

NEEDS_ONEDNN = "TensorFlow needs oneDNN for that on a CPU: set TF_ENABLE_ONEDNN_OPTS=1."
# How TensorFlow's plain CPU kernels decline channels-first data and dilations.
_PLAIN_KERNEL = re.compile(
    r"CPU.*(only support.*ND?HWC|dilat\w+ rates)|only supports (the )?ND?HWC.*CPU|BackpropInputOp only supports NHWC"
)


def brief(error: BaseException, limit: int = 400) -> str:
    """The cause of a framework error on one line, without colours, stack traces and node definitions.

    The line becomes part of a verdict on a model, so a lack of memory or disk is raised as `OutOfResources` instead.
    """
    raise_if_shortage(error)
    require_temporary_room()
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(getattr(error, "message", None) or error))
    text = re.sub(r"(?s)Detected at node .*?(most recent call last\):|unavailable>)", "", text)
    text = re.sub(r"<stack traces unavailable>|\{\{function_node \S+\}\}", "", text)
    text = re.split(r"Original stack trace|Arguments received by|Full object config", text)[0]
    lines = [line for line in text.splitlines() if not re.match(r"\s*(File \"|\[\[|Graph execution error)", line)]
    text = " ".join(re.sub(r"\{\{\w+ (\S+)\}\}", r"\1", " ".join(lines)).split())
    cause = (text[:limit] + "..." if len(text) > limit else text) or type(error).__name__
    return f"{cause.removesuffix('.')}. {NEEDS_ONEDNN}" if _PLAIN_KERNEL.search(text) else cause
