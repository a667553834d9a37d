"""The writer of a toy format, which holds the matrix of a model that is one matrix product."""

import numpy as np

from coldchain import Refused
from coldchain.compiler.targets import Written


def write(graph, file, recipe, machine):
    if graph.op_counts().keys() != {"Placeholder", "Const", "MatMul", "Identity"}:
        raise Refused("it is more than one matrix product.")
    (matrix,) = (node.value for node in graph.nodes() if node.value is not None)
    np.save(file, matrix)
    return Written([], None)


def quantize(graph, full, file, precision, method, samples, machine):
    np.save(file, np.load(full).astype(precision))
