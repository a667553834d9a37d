"""The runtime of the toy format."""

from contextlib import nullcontext

import numpy as np


def open_toy(file, contract, options):
    matrix, (source,), (result,) = np.load(file), contract["inputs"], contract["outputs"]
    return nullcontext(lambda feed: {result: feed[source] @ matrix})
