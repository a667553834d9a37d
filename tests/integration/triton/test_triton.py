"""A real tritonserver, from NVIDIA's nvidia-pytriton wheel, polls what a policy deploys."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

import coldchain
from tests.integration.stack import free_ports, wait_for
from tests.models import register
from tests.registry.shop import configure
from tests.stacks.environments import environment
from tests.tabular import TABLE, scores_of, tabular

pytestmark = pytest.mark.integration
HERE = Path(__file__).parent


@pytest.fixture
def start():
    """Start a program whose output goes to NAME.log, and end it after the test."""

    def stop(process):
        process.terminate()  # killed, Triton would leave its shared memory behind
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(name, command, **variables):
        with Path(f"{name}.log").open("w") as log:
            options = {"stdout": log, "stderr": log, "env": os.environ | variables, "start_new_session": True}
            process = subprocess.Popen(list(map(str, command)), **options)
        stack.callback(stop, process)
        return process

    with ExitStack() as stack:
        yield start


def start_triton(start, repository, port):
    version = "{}.{}".format(*sys.version_info)
    python = environment("triton-backend", "onnxruntime", "numpy<2")  # with NumPy 2, this Triton garbles tensors
    wheel = environment("tritonserver", "--no-deps", "nvidia-pytriton==0.7.0")
    packages = wheel.parents[1] / f"lib/python{version}/site-packages"
    triton = packages / "pytriton/tritonserver"
    shutil.copytree(triton / "backends", "backends")
    shutil.copy(triton / "python_backend_stubs" / version / "triton_python_backend_stub", "backends/python")
    Path("backends/onnxruntime").mkdir()
    shutil.copy(HERE / "backend.py", "backends/onnxruntime/model.py")
    flags = {
        "model-repository": repository, "backend-directory": Path("backends").absolute(), "model-control-mode": "poll",
        "repository-poll-secs": 1, "grpc-address": "127.0.0.1", "grpc-port": port, "allow-http": "false",
        "allow-metrics": "false", "log-verbose": 1,
    }  # fmt: skip
    libraries = [packages / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    return start(
        "triton",
        [triton / "bin/tritonserver", *(f"--{flag}={value}" for flag, value in flags.items())],
        LD_LIBRARY_PATH=os.pathsep.join(map(str, libraries)),
        PATH=os.pathsep.join([str(python.parent), os.environ["PATH"]]),  # where its Python finds its packages
    )


@pytest.mark.usefixtures("in_process")
def test_triton_answers_every_call_through_a_promotion_and_a_rollback(services, start, tmp_path):
    deploy = 'deploy = [{ to = "serving", layout = "triton", keep = 2 }]'
    configure(f'[models.tiny]\ntargets = ["onnx"]\n[models.tiny.policy.aliases.production]\n{deploy}')
    models = [tabular(seed) for seed in (1, 2)]
    for model in models:
        coldchain.export(register(services, model))
    (first,) = coldchain.promote("tiny-frozen", 1, "production").deployments
    assert 'input "visits" holds nothing below' in first.warnings[0]
    port = next(free_ports())
    server = start_triton(start, tmp_path / "serving", port)
    command = [environment("tritonclient", "tritonclient[grpc]"), HERE / "client.py", f"127.0.0.1:{port}"]
    client = start("client", [*command, "serving/tiny-frozen/config.pbtxt", json.dumps(TABLE.to_dict("list"))])

    def printed(count):
        assert server.poll() is None, Path("triton.log").read_text()[-3000:]
        assert client.poll() is None, Path("client.log").read_text()
        lines = [line for line in Path("client.log").read_text().splitlines(keepends=True) if line.endswith("}\n")]
        return len(lines) >= count and list(map(json.loads, lines))

    wait_for("the first version", lambda: printed(2))
    coldchain.promote("tiny-frozen", 2, "production")
    wait_for("the promotion", lambda: printed(3))
    coldchain.rollback("tiny-frozen", "production")
    config, *answers = wait_for("the rollback", lambda: printed(4))
    assert [answer.get("number", answer) for answer in answers] == [1, 2, 3]
    for answer, model in zip(answers, [*models, models[0]], strict=True):
        np.testing.assert_allclose(answer["scores"], scores_of(model), atol=1e-5)
    assert {item["name"]: item["dataType"] for item in config["input"]} == {
        "age": "TYPE_FP32", "visits": "TYPE_INT64", "zip": "TYPE_STRING",
    }  # fmt: skip
    assert Path("triton.log").read_text().count("is running warmup sample") >= 3 * len(config["modelWarmup"]) > 0
    assert {path.name for path in Path("serving/tiny-frozen").iterdir()} == {"2", "3", "config.pbtxt", "warmup"}
    assert coldchain.audit().ok
