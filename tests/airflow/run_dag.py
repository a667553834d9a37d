"""Run by test_retrain_dag.py, in a process of its own since Airflow configures logging and its database on import."""

import json
import runpy
import sys

from airflow.utils import db

db.resetdb()
dag = runpy.run_path(sys.argv[1])["retrain_and_export"]()
heavy = sorted({"tensorflow", "mlflow"} & sys.modules.keys())
run = dag.test()
states = {instance.task_id: instance.state for instance in run.get_task_instances()}
print(json.dumps({"imported_by_parsing": heavy, "run_id": run.run_id, "states": states}))
