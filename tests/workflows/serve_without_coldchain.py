"""Run by test_export.py: load an export in four ways, with Coldchain and pickles out of reach."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

BLOCK = "import sys; sys.modules['coldchain'] = sys.modules['coldchain_registry'] = None"
exec(BLOCK)

import mlflow  # noqa: E402
import numpy as np  # noqa: E402
import requests  # noqa: E402

uri, folder, rows = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
Path("site").mkdir()
Path("site/sitecustomize.py").write_text(BLOCK)
os.environ.update(
    MLFLOW_ALLOW_PICKLE_DESERIALIZATION="false",
    PYTHONPATH=str(Path("site").resolve()),
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
with socket.socket() as listener:
    listener.bind(("127.0.0.1", 0))
    port = listener.getsockname()[1]
serve = ["mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
server = subprocess.Popen(serve, stdout=sys.stderr, start_new_session=True)
try:
    x = np.array(rows, "float32")
    answers = {
        "registry": mlflow.pyfunc.load_model(uri).predict({"features": x})["scores"].tolist(),
        "folder": mlflow.pyfunc.load_model(folder).predict(x)["scores"].tolist(),
    }
    for _ in range(600):
        try:
            response = requests.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": {"features": rows}})
            break
        except requests.ConnectionError:
            assert server.poll() is None
            time.sleep(0.3)
    answers["served"] = response.json()["predictions"]["scores"]
    table = "\n".join(",".join(map(str, row)) for row in ["abcd", *rows])
    response = requests.post(response.url, table, headers={"Content-Type": "text/csv"})
    answers["csv"] = response.json()["predictions"]["scores"]
finally:
    os.killpg(server.pid, signal.SIGKILL)
print(json.dumps(answers))
