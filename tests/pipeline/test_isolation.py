import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from coldchain.isolation import ChildCrashed, ChildRaised, run_isolated
from coldchain_registry import OutOfResources, UsageError
from coldchain_registry.store import open_store


def in_child(function, *arguments, seconds=60):
    return run_isolated(function, *arguments, what="The job", seconds=seconds)


def test_the_child_gets_no_secret(monkeypatch):
    for name in ("COLDCHAIN_SIGNING_KEY_PEM", "MLFLOW_TRACKING_PASSWORD", "TF_TOKEN_example", "TF_NUM_INTRAOP_THREADS"):
        monkeypatch.setenv(name, "1")
    names = ["AWS_SECRET_ACCESS_KEY", "COLDCHAIN_SIGNING_KEY_PEM", "MLFLOW_TRACKING_PASSWORD", "TF_TOKEN_example"]
    assert [in_child(os.getenv, name) for name in names] == [None] * 4
    assert in_child(os.getenv, "TF_NUM_INTRAOP_THREADS") == "1"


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
