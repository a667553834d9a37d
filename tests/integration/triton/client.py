"""Calls a model without pause, and prints a line each time that the answer changes. It runs beside tritonclient."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from google.protobuf import json_format, text_format
from tritonclient import grpc
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

address, config_file, columns = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
config = text_format.Parse(config_file.read_text(), ModelConfig())
print(json.dumps(json_format.MessageToDict(config)), flush=True)
client, last = grpc.InferenceServerClient(address), None
while True:
    try:
        inputs = []
        for tensor in client.get_model_metadata(config.name).inputs:
            value = np.array(columns[tensor.name], triton_to_np_dtype(tensor.datatype)).reshape(-1, 1)
            inputs.append(grpc.InferInput(tensor.name, value.shape, tensor.datatype).set_data_from_numpy(value))
        break
    except InferenceServerException:
        time.sleep(0.2)
while True:
    try:
        result = client.infer(config.name, inputs)
        answer = {"number": int(result.get_response().model_version), "scores": result.as_numpy("scores").tolist()}
    except InferenceServerException as error:
        answer = {"error": str(error)}
    if answer != last:
        print(json.dumps(last := answer), flush=True)
    time.sleep(0.02)
