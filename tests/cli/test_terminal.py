"""What a person sees, from the real program in a process of its own."""

import os
import pty
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import typer

import coldchain
from coldchain.cli import app
from tests.models import tiny_keras

FREEZE = [sys.executable, "-m", "coldchain", "freeze", "model.keras", "-o", "out"]
COMMANDS = sorted(
    f"{name} {inner}".strip()
    for name, command in typer.main.get_command(app).commands.items()
    for inner in getattr(command, "commands", [""])
)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    tiny_keras().save("model.keras")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_the_common_flags_and_a_documented_function(name, cli):
    status, output, _ = cli(*name.split(), "--help")
    assert status == 0 and f"coldchain {name}" in output.partition("Example:")[2]
    assert "--json" in output and "--config" in output
    assert getattr(coldchain, name.replace(" ", "_")).__doc__


def test_version(cli):
    assert cli("--version")[:2] == (0, f"coldchain {metadata.version('coldchain')}\n")


@pytest.mark.slow
def test_off_a_terminal_progress_is_plain_lines_and_nothing_else(model):
    done = subprocess.run(FREEZE, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Wrote out\n") and "\x1b" not in done.stdout + done.stderr
    steps = {line.split()[0] for line in done.stderr.splitlines()}
    assert {"Loading", "Freezing", "Checking"} <= steps and all(step.endswith("ing") for step in steps)


def as_in_front():
    """A shell starts a background job with Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
def test_ctrl_c_on_a_terminal_stops_cleanly(model, tmp_path):
    ours, theirs = pty.openpty()
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TERM": "xterm", "TMPDIR": str(scratch)}
    with (
        subprocess.Popen(FREEZE, stdout=theirs, stderr=theirs, env=environment, preexec_fn=as_in_front) as process,
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        while b"Loading" not in shown:
            shown += screen.read(4096)
        process.send_signal(signal.SIGINT)
        while b"again." not in shown:
            shown += screen.read(4096)
    assert process.returncode == 130 and b"Stopped" in shown and b"Traceback" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the spinner gives the cursor back"
    assert not Path("out").exists() and not list(scratch.glob("coldchain-*"))
