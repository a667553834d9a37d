"""Keeps every test on this machine, and gives each its own folder and an empty MLflow and store."""

import gc
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import uuid
from contextlib import chdir, closing
from contextvars import ContextVar
from pathlib import Path

import pytest

for name in [
    name for name in os.environ if name.startswith(("COLDCHAIN_", "MLFLOW_", "AWS_", "AIRFLOW", "OPENLINEAGE"))
]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    DO_NOT_TRACK="true",
    ORT_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    # Only oneDNN runs channels-first ops and dilated transposes on a CPU. Some processors have it off by default.
    TF_ENABLE_ONEDNN_OPTS="1",
)
# TensorFlow and MLflow are a million objects, which by default are searched for cycles again and again.
gc.set_threshold(50_000)

LONGEST_FILES = (
    "integration/test_airflow.py",
    "integration/test_storage.py",
    "compiler/targets/test_lowering.py",
    "compiler/targets/conformance/test_conformance.py",
    "airflow/test_airflow.py",
    "registry/publish/test_faults.py",
    "compiler/graft/test_suppressing.py",
    "cli/test_manual.py",
    "workflows/test_export.py",
    "compiler/targets/test_variants.py",
)


def pytest_collection_modifyitems(items):
    """Long files go first, so that neither of xdist's workers is left with one at the end."""
    rank = {Path(__file__).parent / name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path, len(rank)))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def worker(tmp_path_factory):
    """One child for all conversions, since each new one imports TensorFlow and the converters.

    It starts now, so that it inherits no test's environment. A test that changes or kills it takes `own_worker`.
    """
    from coldchain.compiler.targets.worker import shared_worker

    with shared_worker() as child:
        with chdir(tmp_path_factory.mktemp("worker")):
            child.call(os.getpid, what="The tests' worker", seconds=300)
        yield


@pytest.fixture
def own_worker(monkeypatch):
    """A child for this test alone. It starts with its first call, in the environment of that moment."""
    from coldchain.compiler.targets import worker

    monkeypatch.setattr(worker, "_shared", ContextVar("own worker", default=None))
    with worker.shared_worker():
        yield


@pytest.fixture
def weights_apart(monkeypatch):
    """In this process, treat every model as a heavy one."""
    monkeypatch.setattr("coldchain.compiler.graph.weights.MOST_INLINE_BYTES", 0)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def passes_left_out():
    """An export goes on without a faulty pass. Here that fails the test, unless it takes the warning off this list."""
    warnings, logger, handler = [], logging.getLogger("coldchain"), logging.Handler(logging.WARNING)
    handler.addFilter(lambda record: "goes on without the pass" in record.getMessage())
    handler.emit = lambda record: warnings.append(record.getMessage())
    logger.addHandler(handler)
    yield warnings
    logger.removeHandler(handler)
    assert not warnings


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to create its tables, so tests copy them."""
    from coldchain_registry.mlflow.embedded import create_database

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "empty-mlflow"  # one for the whole run
    create_database(folder / "mlflow.db", folder / "artifacts")
    return folder / "mlflow.db"


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def services(tmp_path, home, empty_database):
    """An empty embedded default, which is also what a call with no settings uses.

    Its real path is the same in every test, because MLflow connects and compiles its queries anew for each path.
    """
    import sqlalchemy

    from coldchain.workflows.services import Services

    def without_syncing(connection, _):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous = OFF")  # only a power cut could tell

    database = home / "mlflow.db"
    for left in set(home.iterdir()) - {database}:
        shutil.rmtree(left) if left.is_dir() else left.unlink()
    with closing(sqlite3.connect(empty_database)) as empty, closing(sqlite3.connect(database)) as used:
        empty.backup(used)  # unlike a copy of the file, this is noticed by the connections that are open
    (tmp_path / ".coldchain").symlink_to(home)
    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", without_syncing)
    yield Services()
    sqlalchemy.event.remove(sqlalchemy.Engine, "connect", without_syncing)


@pytest.fixture(scope="session")
def s3_endpoint():
    """moto's S3 server, behind one lock because its conditional writes are not atomic."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def one_at_a_time(environ, start_response):
        with lock:
            return list(moto(environ, start_response))

    server = make_server("127.0.0.1", 0, one_at_a_time, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture
def s3_services(services, s3_endpoint, tmp_path, monkeypatch):
    """SQLite MLflow, a new bucket and a configured key, all named in the environment."""
    import boto3

    from coldchain.workflows.services import Services
    from coldchain_registry.signing.keys import SigningKey

    bucket = f"models-{uuid.uuid4().hex}"
    (tmp_path / "signing.pem").write_bytes(SigningKey.generate().private_pem)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("COLDCHAIN_STORE", f"s3://{bucket}/coldchain")
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY", str(tmp_path / "signing.pem"))
    boto3.session.Session().client("s3").create_bucket(Bucket=bucket)
    return Services()


@pytest.fixture
def in_process(monkeypatch):
    """Run the real build stages here rather than in a child, which would spend seconds importing TensorFlow."""
    monkeypatch.setattr("coldchain.builder.run_isolated", lambda function, *arguments, **_: function(*arguments))


@pytest.fixture
def cli(capfd):
    """Run the command line in this process. Returns its exit status, standard output and standard error."""
    from coldchain.cli import app

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            app([str(argument) for argument in arguments], prog_name="coldchain")
        return (stop.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def chromium(tmp_path_factory):
    """Open a URL in headless Chromium, which can reach no other host. Returns the page's DOM after its scripts ran."""

    def dom(url, *flags):
        command = [
            "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
            "--disable-background-networking", "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={tmp_path_factory.mktemp('chromium')}",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            *flags, "--dump-dom", url,
        ]  # fmt: skip
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=240).stdout

    return dom


@pytest.fixture
def shop(services, monkeypatch):
    from tests.registry.shop import Shop, build

    monkeypatch.setattr("coldchain.builder.run_isolated", build)
    return Shop(services)


@pytest.fixture
def s3_shop(s3_services, monkeypatch):
    from tests.registry.shop import Shop, build

    monkeypatch.setattr("coldchain.builder.run_isolated", build)
    return Shop(s3_services)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Coldchain's cache folder, with no builder or training environment in it yet. uv keeps its downloads."""
    downloads = subprocess.check_output([sys.executable, "-m", "uv", "cache", "dir"], text=True).strip()
    monkeypatch.setenv("UV_CACHE_DIR", downloads)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "coldchain"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
