import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from coldchain.isolation import ChildCrashed, ChildRaised, reusing_children, run_isolated
from coldchain_registry import OutOfResources, UsageError
from coldchain_registry.store import open_store


def in_child(function, *arguments, seconds=60):
    return run_isolated(function, *arguments, what="The job", seconds=seconds)


def test_a_child_is_reused_only_on_request():
    with reusing_children():
        (pid,) = {in_child(os.getpid) for _ in range(2)}
    assert pid != os.getpid() and in_child(os.getpid) != pid
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_the_child_gets_no_secret(monkeypatch):
    names = [
        "AWS_SECRET_ACCESS_KEY", "COLDCHAIN_SIGNING_KEY_PEM", "MLFLOW_TRACKING_PASSWORD", "TF_TOKEN_example",
        "TF_VAR_db_password", "TF_VAR_anything", "TF_CLI_ARGS", "TF_CONFIG", "PYTHON_INDEX_PASS", "KERAS_hub_auth",
        "LC_DB_PWD", "XDG_SESSION_COOKIE", "CUDA_LICENSE", "OMP_PASSPHRASE", "npm_config__auth",
    ]  # fmt: skip
    secrets = dict.fromkeys(names, "hunter2") | {
        "https_proxy": "http://me:a/hunter2@127.0.0.1:1",
        "HTTP_PROXY": "me:hunter2@127.0.0.1:1",
        "NPM_CONFIG_REGISTRY": "http://127.0.0.1:1/?token=hunter2",
    }
    for name, value in (secrets | {"TF_NUM_INTRAOP_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    seen = in_child(subprocess.getoutput, "env").splitlines()
    assert "TF_NUM_INTRAOP_THREADS=1" in seen and [line for line in seen if "hunter2" in line] == []


def test_our_errors_keep_their_kind_and_bugs_keep_their_traceback():
    with pytest.raises(UsageError, match="neither s3"):
        in_child(open_store, "ftp://models")
    with pytest.raises(ChildRaised, match="ValueError"):
        in_child(time.sleep, -1)


def test_each_kind_of_death_is_named():
    with pytest.raises(OutOfResources, match="time limit"):
        in_child(time.sleep, 60, seconds=0.5)
    with pytest.raises(OutOfResources, match="memory"):
        in_child(signal.raise_signal, signal.SIGKILL)
    with pytest.raises(ChildCrashed, match="SIGSEGV"):
        in_child(signal.raise_signal, signal.SIGSEGV)


def test_the_child_dies_with_its_parent():
    os.mkfifo("alive")
    script = "import os, coldchain.isolation as i; i.run_isolated(os.system, 'sleep 600 > alive', what='', seconds=600)"
    with subprocess.Popen([sys.executable, "-c", script]) as parent, Path("alive").open("rb") as pipe:
        parent.kill()
        assert pipe.read() == b""  # the pipe ends only when the last process that holds it has
