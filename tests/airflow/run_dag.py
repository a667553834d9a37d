"""Run by test_airflow.py, in a process of its own since Airflow configures logging and its database on import."""

import gc
import json
import runpy
import sys
from pathlib import Path

gc.set_threshold(50_000)

import airflow.sdk  # noqa: E402, F401

calls = []
sys.addaudithook(lambda event, _: calls.append(event) if event in ("socket.connect", "socket.getaddrinfo") else None)
files = {path.stem: runpy.run_path(str(path)) for path in sorted(Path(sys.argv[1]).glob("*.py"))}
parsing = {"imported": sorted({"tensorflow", "mlflow", "boto3"} & sys.modules.keys()), "network": list(calls)}

from airflow.models.asset import AssetEvent  # noqa: E402
from airflow.utils import db  # noqa: E402
from airflow.utils.session import create_session  # noqa: E402

from coldchain import builder  # noqa: E402
from coldchain.compiler.targets.worker import shared_worker  # noqa: E402

# Training imports TensorFlow here, and a child for each stage would do so again. Files still pass through the store.
builder.run_isolated = lambda function, *arguments, **_: function(*arguments)
db.resetdb()
with shared_worker():
    run = files["retrain_and_export"]["retrain_and_export"]().test(run_conf={"epochs": 1})
states = {instance.task_id: instance.state for instance in run.get_task_instances()}
with create_session() as session:
    events = [[event.name, event.extra["uri"]] for event in session.query(AssetEvent)]
print(json.dumps({"parsing": parsing, "run_id": run.run_id, "states": states, "events": events}))
