"""Stands in for Triton's ONNX back end, which the wheel lacks: it runs the version's file in ONNX Runtime.

As that back end does, it refuses a configuration whose names, types or shapes are not those that the runtime reports.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

TYPES = {"TYPE_FP32": "tensor(float)", "TYPE_FP64": "tensor(double)"}


def reported(tensors):
    return {x.name: (x.type, [size if isinstance(size, int) else -1 for size in x.shape] or [1]) for x in tensors}


def configured(tensors):
    return {x["name"]: (TYPES.get(x["data_type"], f"tensor({x['data_type'][5:].lower()})"), x["dims"]) for x in tensors}


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        self.session = onnxruntime.InferenceSession(
            str(Path(arguments["model_repository"], arguments["model_version"], "model.onnx"))
        )
        assert configured(config["input"]) == reported(self.session.get_inputs())
        assert configured(config["output"]) == reported(self.session.get_outputs())

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        feed = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        decoded = np.vectorize(bytes.decode, otypes=[object])
        results = self.session.run(None, {name: decoded(x) if x.dtype == object else x for name, x in feed.items()})
        names = [output.name for output in self.session.get_outputs()]
        return triton.InferenceResponse([triton.Tensor(*pair) for pair in zip(names, results, strict=True)])
