"""A real `mlflow models serve` and a real `coldchain deploy`, neither of which can import TensorFlow or onnx."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import requests

import coldchain
from tests.integration.stack import wait_for
from tests.models import free_port, register
from tests.tabular import TABLE, scores_of, tabular


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_it_follows_a_promotion_and_answers_csv(services):
    models = [tabular(seed) for seed in (1, 2)]
    for model in models:
        coldchain.export(register(services, model), coldchain.Recipe(targets=["onnx", "savedmodel"], serve="onnx"))
    coldchain.promote("tiny-frozen", 1, "production")
    Path("sitecustomize.py").write_text("import sys; sys.modules.update(tensorflow=None, keras=None, onnx=None)")
    environment = os.environ | {
        "PYTHONPATH": str(Path.cwd()),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "MLFLOW_TRACKING_URI": services.tracking.uri,
        "COLDCHAIN_HOME": str(services.home),
        "COLDCHAIN_FOLLOW": "production",
        "COLDCHAIN_REFRESH": "0.5",
    }
    uri, port = "models:/tiny-frozen@production", free_port()
    subprocess.run(["coldchain", "deploy", uri, "--to", "out", "--layout", "tfserving"], env=environment, check=True)
    assert Path("out/tiny-frozen/1/assets.extra/tf_serving_warmup_requests").is_file()
    serve = ["mlflow", "models", "serve", "-m", uri, "--env-manager=local", "--host=127.0.0.1", f"--port={port}"]
    server = subprocess.Popen(serve, env=environment, start_new_session=True)

    def answers_as(model):
        assert server.poll() is None
        with suppress(requests.ConnectionError):
            headers = {"Content-Type": "text/csv"}
            response = requests.post(f"http://127.0.0.1:{port}/invocations", TABLE.to_csv(), headers=headers)
            assert response.ok, response.text
            return np.allclose(response.json()["predictions"]["scores"], scores_of(model), atol=1e-5)

    try:
        wait_for("the first holder", lambda: answers_as(models[0]))
        assert not answers_as(models[1])
        coldchain.promote("tiny-frozen", 2, "production")
        wait_for("the second holder", lambda: answers_as(models[1]))
    finally:
        os.killpg(server.pid, signal.SIGKILL)
