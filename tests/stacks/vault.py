"""A secrets backend for Airflow, which is down while its file is away."""

import json
import os
from pathlib import Path

from airflow.secrets import BaseSecretsBackend


class Vault(BaseSecretsBackend):
    def get_conn_value(self, conn_id, **_):
        connection = self._read().get(conn_id)
        return connection and json.dumps({"conn_type": "generic", **connection})

    def get_variable(self, key, **_):
        return self._read().get(key)

    def _read(self):
        return json.loads(Path(os.environ["AIRFLOW_HOME"], "vault.json").read_text())
