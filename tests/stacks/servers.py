"""An MLflow server and an Airflow of any version, as processes on loopback."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import requests

from tests.integration.stack import free_ports, wait_for
from tests.stacks.environments import ROOT

PASSWORD = "a-password-for-tests"
PRIVATE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "true",
}


@contextmanager
def running(command, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def mlflow_server(python, folder, default_permission=None, **variables):
    """Yields its address. With a default permission it has basic auth, and the user `admin`."""
    folder.mkdir()
    environment = PRIVATE | {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "artifacts"),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
    }
    if default_permission:
        settings = [f"default_permission = {default_permission}", f"database_uri = sqlite:///{folder}/users.db"]
        settings += ["admin_username = admin", f"admin_password = {PASSWORD}"]
        (folder / "auth.ini").write_text("\n".join(["[mlflow]", *settings]))
        environment |= {"MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"), "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD}
    application = "mlflow.server.auth:create_app()" if default_permission else "mlflow.server:app"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [python, "-m", "gunicorn", "--timeout=300", f"--bind=fd://{listener.fileno()}", application]
        with running(command, folder / "log", env=environment | variables, pass_fds=[listener.fileno()], cwd=folder):
            listener.close()  # so that a server that dies refuses the request
            for path in ("experiments/get?experiment_id=0", "registered-models/search"):  # these make its tables
                answer = requests.get(f"{uri}/api/2.0/mlflow/{path}", auth=("admin", PASSWORD), timeout=300)
                answer.raise_for_status()
            yield uri


class LocalAirflow:
    """The shipped DAGs on SQLite, with a secrets backend that a test can take down. Its state is read from there."""

    def __init__(self, python, folder, recipes, connections, **variables):
        self.python, self.folder, self.port = python, folder, next(free_ports())
        (folder / "modules").mkdir(parents=True)
        (folder / "modules/vault.py").write_text(Path(__file__).with_name("vault.py").read_text())
        (folder / "vault.json").write_text(json.dumps(connections))
        (folder / "recipes.toml").write_text(recipes)
        (folder / "logins.json").write_text(json.dumps({"admin": PASSWORD}))
        self.environment = PRIVATE | {
            "PATH": os.pathsep.join([str(python.parent), os.defpath]),
            "HOME": str(folder),
            "PYTHONPATH": str(folder / "modules"),
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{self.port}/execution/",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(folder / "logins.json"),
            "AIRFLOW__API_AUTH__JWT_SECRET": PASSWORD * 4,
            "AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
            "AIRFLOW__SECRETS__BACKEND": "vault.Vault",
            "COLDCHAIN_CONFIG": str(folder / "recipes.toml"),
            "COLDCHAIN_BUILDER": sys.executable,
            **variables,
        }

    def run(self, *command):
        """The output of one of the environment's programs."""
        done = subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def service(self, name, *flags):
        with running(["airflow", name, *flags], self.folder / f"{name}.log", env=self.environment, cwd=self.folder):
            yield

    def query(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "airflow.db", timeout=120)) as database, database:
            return database.execute(statement, values).fetchall()

    def dags(self):
        assert self.query("SELECT filename, stacktrace FROM import_error") == []
        return {dag for (dag,) in self.query("SELECT dag_id FROM serialized_dag")}

    def unpause(self, dag):
        """Each shipped DAG that has a schedule is then due."""
        self.query("UPDATE dag SET is_paused = 0 WHERE dag_id = ?", dag)

    def states(self, dag, task):
        return [state for (state,) in self.query(_STATES, dag, task)]

    def wait_for_success(self, dag):
        """Of the DAG's first run."""

        def ended():
            states = self.query("SELECT state FROM dag_run WHERE dag_id = ? ORDER BY id LIMIT 1", dag)
            assert states != [("failed",)], self.logs(dag)
            return states == [("success",)]

        wait_for(dag, ended, 900)

    def logs(self, dag):
        return "\n".join(path.read_text() for path in sorted((self.folder / "logs").glob(f"dag_id={dag}/**/*.log")))

    @contextmanager
    def vault_down(self):
        (self.folder / "vault.json").rename(self.folder / "vault.down")
        yield
        (self.folder / "vault.down").rename(self.folder / "vault.json")


_STATES = "SELECT state FROM task_instance WHERE dag_id = ? AND task_id = ?"
