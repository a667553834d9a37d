"""What every edit of a LiteRT model needs from its flatbuffer: op codes, the tensors in use, and its bytes."""

from typing import Any


def code_index(model: Any, builtin: int, version: int = 1) -> int:
    """The place of a built-in op among the model's op codes, to which it is added if it is new."""
    from ai_edge_litert.schema_py_generated import OperatorCodeT

    for index, code in enumerate(model.operatorCodes):
        if (code.builtinCode, code.version) == (builtin, version):
            return index
    model.operatorCodes.append(OperatorCodeT(builtin, version=version, builtinCode=builtin))
    return len(model.operatorCodes) - 1


def read_tensors(graph: Any) -> set[int]:
    """The tensors that are an output of the graph, or an input of one of its ops."""
    return {*graph.outputs, *(number for op in graph.operators for number in op.inputs)}


def packed(model: Any) -> Any:
    """The model as the bytes of a .tflite file."""
    import flatbuffers

    builder = flatbuffers.Builder(sum(len(item.data) for item in model.buffers if item.data is not None) + (1 << 20))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()
