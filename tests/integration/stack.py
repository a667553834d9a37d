"""docker/compose.yaml as processes on loopback: its commands, settings and health checks, with addresses rewritten."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from coldchain_registry.signing.keys import SigningKey
from tests.integration.programs import ROOT, find_programs, open_to_all

WORKERS = ("worker-1", "worker-2")
_NOBODY = 65534
_ADDRESS = re.compile(r"(?:(?:postgres|redis|seaweedfs|mlflow|api-server|localhost|127\.0\.0\.1):|(--port=))(\d{4})\b")


def wait_for(what, condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.5)
    return result


def free_ports():
    """From below the range that outgoing connections use, since a server may bind its port minutes from now."""
    for port in random.sample(range(10_000, 30_000), 1000):
        with socket.socket() as trial:
            try:
                trial.bind(("127.0.0.1", port))
            except OSError:
                continue
        yield port


class Stack:
    def __init__(self):
        self.programs, self.processes = find_programs(), {}
        self._free, self._seaweed_ports = free_ports(), []
        self.folder = Path(tempfile.mkdtemp(prefix="coldchain-stack-"))
        self.folder.chmod(0o711)  # PostgreSQL will not run as root, and must reach its own folder
        self.ports = {port: next(self._free) for port in (5432, 6379, 8333, 5000, 8080)}
        secrets = self.folder / ".env"
        subprocess.run([sys.executable, ROOT / "docker/make_secrets.py", secrets], check=True, capture_output=True)
        self.secrets = dict(line.split("=", 1) for line in secrets.read_text().splitlines())
        config = ["--env-file", secrets, "--file", ROOT / "docker/compose.yaml", "config", "--format", "json"]
        self.compose = json.loads(subprocess.check_output([self.programs["docker-compose"], *config], env={}))
        self.recipes = self.folder / "recipes" / "coldchain.toml"
        shutil.copytree(ROOT / "docker/recipes", self.recipes.parent)

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    def client_environment(self):
        """What someone outside Airflow needs to read MLflow and the store."""
        return {
            "MLFLOW_TRACKING_URI": self.url(5000),
            "AWS_ENDPOINT_URL": self.url(8333),
            "AWS_ACCESS_KEY_ID": self.secrets["S3_ACCESS_KEY"],
            "AWS_SECRET_ACCESS_KEY": self.secrets["S3_SECRET_KEY"],
            "COLDCHAIN_STORE": "s3://coldchain",
            "COLDCHAIN_TRUSTED_KEYS": str(self.folder / "trusted"),
        }

    def signing_environment(self):
        """What they need to export too: a new key, which the stack's readers trust."""
        key = SigningKey.generate()
        (self.folder / "trusted" / f"{key.id[:16]}.pem").write_bytes(key.public_pem)
        return self.client_environment() | {"COLDCHAIN_SIGNING_KEY_PEM": key.private_pem.decode()}

    def start_storage(self):
        self._start_seaweedfs()
        self._start_postgres()
        self.wait_until_up("seaweedfs")
        self.initialise()
        self.start("mlflow")
        self.wait_until_up("mlflow")

    def start_airflow(self, services=("api-server", "dag-processor", "scheduler", "triggerer", *WORKERS)):
        redis = self.compose["services"]["redis"]["command"][1:]
        self._spawn("redis", [self.programs["redis-server"], *redis, "--bind", "127.0.0.1", "--port", self.ports[6379]])
        for name in services:
            self.start(name)
        self.wait_until_up("api-server")

    def initialise(self):
        self.start("initialise")
        assert self.processes.pop("initialise").wait() == 0, self.log("initialise")

    def start(self, name):
        extra = ["--skip-serve-logs", f"--celery-hostname=celery@{name}"] if name in WORKERS else []
        self._spawn(name, [*map(self._local, self._service(name)["command"]), *extra], self._environment(name))

    def wait_until_up(self, name):
        url = self._local(re.search(r"http://[^']+", self._service(name)["healthcheck"]["test"][-1])[0])

        def answers():
            assert self.processes[name].poll() is None, self.log(name)
            with suppress(requests.RequestException):
                return requests.get(url, timeout=5).ok

        wait_for(name, answers)

    def is_healthy(self, name):
        kind, *command = map(self._local, self._service(name)["healthcheck"]["test"])
        command = ["sh", "-c", command[0].replace("$$(hostname)", name)] if kind == "CMD-SHELL" else command
        return subprocess.run(command, env=self._environment(name), capture_output=True).returncode == 0

    def family(self, name):
        parent = psutil.Process(self.processes[name].pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self, name):
        """As when its machine loses power."""
        family = []
        with suppress(psutil.NoSuchProcess):
            family = self.family(name)
        process = self.processes.pop(name)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def close(self, keep_logs=False):
        for name in reversed(list(self.processes)):
            if name == "postgres":  # killed, it would leave its shared memory behind
                self.processes[name].send_signal(signal.SIGQUIT)
                self.processes[name].wait()
            self.kill(name)
        for port in self._seaweed_ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):  # SeaweedFS puts them there, whatever TMPDIR is
                path.unlink()
        for entry in self.folder.iterdir() if keep_logs else [self.folder]:
            if entry.is_dir() and entry.name != "logs":
                shutil.rmtree(entry, ignore_errors=True)

    def log(self, name):
        return (self.folder / "logs" / f"{name}.log").read_text(errors="replace")

    def _service(self, name):
        return self.compose["services"]["worker" if name in WORKERS else name]

    def _local(self, text):
        text = _ADDRESS.sub(lambda match: f"{match[1] or '127.0.0.1:'}{self.ports[int(match[2])]}", text)
        places = {"/opt/coldchain": ROOT, "/etc/coldchain": self.recipes.parent, "/var/lib/coldchain": self.folder}
        for inside, outside in (places | {"0.0.0.0": "127.0.0.1"}).items():
            text = text.replace(inside, str(outside))
        return text

    def _environment(self, name):
        """Each service has a home and a scratch folder of its own, and none of the test's settings or logins."""
        home = self.folder / name
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        return {name: self._local(value) for name, value in self._service(name)["environment"].items()} | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "AIRFLOW_HOME": str(home),
            # Airflow's log servers listen on every interface, so they are off and logs go to one folder.
            "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(self.folder / "logs" / "tasks"),
        }

    def _spawn(self, name, command, environment=None, **options):
        for folder in (name, "logs"):
            (self.folder / folder).mkdir(exist_ok=True)
        with (self.folder / "logs" / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder / name,
                env=environment or {},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    def _start_postgres(self):
        home, postgres, user = self.folder / "postgres", self.programs["postgres"], {}
        home.mkdir()
        (home / "password").write_text(self.secrets["POSTGRES_PASSWORD"])
        if os.geteuid() == 0:
            postgres = open_to_all(postgres, self.folder / "postgres-copy")
            user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            for path in (home, home / "password"):
                os.chown(path, _NOBODY, _NOBODY)
        options = ["--username=coldchain", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        self._spawn("postgres", [postgres.with_name("initdb"), "--pgdata=data", *options], **user)
        assert self.processes.pop("postgres").wait() == 0, self.log("postgres")
        options = ["-h", "127.0.0.1", "-p", self.ports[5432], "-k", "", "-c", "fsync=off"]
        self._spawn("postgres", [postgres, "-D", "data", *options], **user)
        wait_for("PostgreSQL", lambda: "ready to accept connections" in self.log("postgres"))

    def _start_seaweedfs(self):
        service = self.compose["services"]["seaweedfs"]
        ours = {"-dir": ".", "-ip": "127.0.0.1", "-ip.bind": "127.0.0.1", "-volume.max": 100}
        ours |= {
            f"-{part}.port{kind}": next(self._free)
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        ours["-s3.port"] = self.ports[8333]
        self._seaweed_ports = [port for flag, port in ours.items() if ".port" in flag]
        shared = [flag for flag in service["command"] if flag.partition("=")[0] not in ours]
        flags = [f"{flag}={value}" for flag, value in ours.items()]
        self._spawn("seaweedfs", [self.programs["weed"], *shared, *flags], service["environment"])
