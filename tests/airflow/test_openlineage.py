import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import coldchain

DAG = """
from airflow.sdk import DAG
from coldchain.airflow import export_model

with DAG("lineage") as dag:
    export_model("models:/m/1")

if __name__ == "__main__":
    from airflow.utils import db
    from coldchain import builder
    from tests.registry.shop import build

    builder.run_isolated = build
    db.resetdb()
    dag.test()
"""


@pytest.mark.slow
def test_airflows_provider_sends_what_publish_read_and_wrote(s3_shop, tmp_path):
    source = s3_shop.source()
    Path("dags").mkdir()
    Path("dags/lineage.py").write_text(DAG)
    transport = {"type": "file", "log_file_path": str(tmp_path / "events"), "append": True}
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "COLDCHAIN_HOME": str(s3_shop.services.home),
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport),
        "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
    }
    subprocess.run([sys.executable, tmp_path / "dags/lineage.py"], env=environment, check=True)
    events = map(json.loads, Path("events").read_text().splitlines())
    (event,) = [event for event in events if event.get("outputs")]
    assert (event["job"]["name"], event["eventType"]) == ("lineage.export.publish", "COMPLETE")
    assert [dataset["name"] for dataset in event["inputs"]] == [source]
    bundle, digest = event["outputs"][0], coldchain.pull("models:/m-frozen/1", "bundle").digest
    assert (bundle["namespace"], bundle["name"]) == (f"s3://{s3_shop.store.bucket}", f"coldchain/bundles/{digest}")
    assert bundle["facets"]["version"]["datasetVersion"] == digest
