"""Reading Airflow's connections. Each one is optional."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from coldchain.airflow.aws import s3_access
from coldchain.airflow.compat import Connection, find_connection
from coldchain.config.connections import Connections
from coldchain_registry.mlflow.environment import with_variables

if TYPE_CHECKING:
    from coldchain.workflows.services import Services

MLFLOW_CONNECTION = "coldchain_mlflow"
STORE_CONNECTION = "coldchain_store"
KEY_CONNECTION = "coldchain_signing_key"
_VARIABLES = {"tracking_uri": "MLFLOW_TRACKING_URI", "registry_uri": "MLFLOW_REGISTRY_URI"}


def read_connections(*, with_key: bool) -> Connections:
    settings: dict[str, str | None] = {}
    values: dict[str, Any] = {}
    if mlflow := find_connection(MLFLOW_CONNECTION):
        settings["tracking_uri"], values["mlflow_ui"] = _url(mlflow), mlflow.extra_dejson.get("ui_url")
        settings["registry_uri"] = mlflow.extra_dejson.get("registry_uri")
        values["mlflow_login"], values["mlflow_password"] = mlflow.login or None, mlflow.password
    if store := find_connection(STORE_CONNECTION):
        settings["store"], values["s3"] = store.extra_dejson.get("store"), s3_access(store)
    if with_key and (key := find_connection(KEY_CONNECTION)):
        settings["signing_key_pem"] = key.password
    return Connections(settings={name: value for name, value in settings.items() if value}, **values)


@contextmanager
def connected(config: str | None = None, *, with_key: bool = False) -> Iterator["Services"]:
    """Within a task, point MLflow, boto3 and Coldchain's own functions at what the connections name."""
    from coldchain.workflows.services import shared_services

    connections = read_connections(with_key=with_key)
    settings = {_VARIABLES.get(key, f"COLDCHAIN_{key.upper()}"): value for key, value in connections.settings.items()}
    with with_variables({**settings, **connections.logins()}):  # the user's code in the block is passed nothing
        yield shared_services(config, connections)


def _url(connection: Connection) -> str | None:
    """The connection's URL, whether its scheme is in the host, in the schema or in the connection's type."""
    if not (host := connection.host):
        return None
    scheme, _, rest = host.rpartition("://")
    scheme = scheme or ("https" if "https" in (connection.schema, connection.conn_type) else "http")
    name, slash, path = rest.partition("/")
    if not slash and connection.schema not in (None, "", "http", "https"):  # the path of a connection given as a URI
        slash, path = "/", connection.schema or ""
    return f"{scheme}://{name}{f':{connection.port}' if connection.port else ''}{slash}{path}".rstrip("/")
