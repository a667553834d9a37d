"""Loading a model's own code leaves the caller's `sys.path` as it was."""

import sys
from pathlib import Path

import mlflow
import pytest

import coldchain
from tests.compiler.sources.wrapping import network, wrapper
from tests.saving import freeze

ADDS_TO_PATH = "import sys\nsys.path.insert(0, 'elsewhere')\nCUSTOM_OBJECTS = {}\ndef after(t):\n    return t\n"


@pytest.fixture(autouse=True)
def unchanged_path():
    path, before = sys.path, list(sys.path)
    yield
    assert sys.path is path and path == before


def test_custom_objects_and_grafts_even_if_they_fail():
    Path("own.py").write_text(ADDS_TO_PATH)
    assert freeze(network(), custom_objects="own.py", graft="own.py:after").checks.verdict == "pass"
    assert not coldchain.inspect("net.keras", coldchain.Recipe.of(custom_objects="own.py")).obstacles
    with pytest.raises(coldchain.UsageError, match="does not define absent"):
        freeze("net.keras", graft="own.py:absent")


def test_code_logged_with_a_network():
    Path("logged/code").mkdir(parents=True)
    network("logged/net.keras")
    mlflow.models.Model(flavors={"keras": {}}).save("logged/MLmodel")
    assert freeze("logged", trust_source=True).checks.verdict == "pass"


def test_a_wrapper(monkeypatch):
    Path("own.py").write_text(ADDS_TO_PATH)
    with monkeypatch.context() as saving:
        saving.setattr(sys, "path", list(sys.path))
        source = wrapper("import own\nreturn net(x)", code_paths=["own.py"])
    assert freeze(source, trust_source=True).checks.verdict == "pass"
