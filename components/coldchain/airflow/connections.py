"""Airflow's connections as the environment variables that MLflow, boto3 and Coldchain read. Each one is optional."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from coldchain_registry.mlflow.environment import Environment, with_variables, without_login

if TYPE_CHECKING:
    from coldchain.workflows.services import Services

MLFLOW_CONNECTION = "coldchain_mlflow"
STORE_CONNECTION = "coldchain_store"
KEY_CONNECTION = "coldchain_signing_key"
_MLFLOW_UI = "COLDCHAIN_MLFLOW_UI"


def connection_environment(*, with_key: bool) -> Environment:
    """What a login leaves unset is removed, so that it is never mixed with part of the worker's own."""
    environment: dict[str, str | None] = {}
    if mlflow := _find(MLFLOW_CONNECTION):
        extra = mlflow.extra_dejson
        environment |= _given(MLFLOW_TRACKING_URI=_url(mlflow), **{_MLFLOW_UI: extra.get("ui_url")})
        if mlflow.password:  # with no login, it is a token
            environment["MLFLOW_TRACKING_USERNAME"] = mlflow.login or None
            environment["MLFLOW_TRACKING_PASSWORD"] = mlflow.password if mlflow.login else None
            environment["MLFLOW_TRACKING_TOKEN"] = None if mlflow.login else mlflow.password
    if store := _find(STORE_CONNECTION):
        extra = store.extra_dejson
        environment |= _given(
            COLDCHAIN_STORE=extra.get("store"),
            AWS_ENDPOINT_URL=extra.get("endpoint_url"),
            AWS_DEFAULT_REGION=extra.get("region_name"),
        )
        if store.login:
            environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"] = store.login, store.password
            environment["AWS_SESSION_TOKEN"] = extra.get("aws_session_token")
    if with_key and (key := _find(KEY_CONNECTION)):
        environment |= _given(COLDCHAIN_SIGNING_KEY_PEM=key.password)
    return environment


@contextmanager
def connected(config: str | None = None, *, with_key: bool = False) -> Iterator["Services"]:
    """Within a task, point MLflow, boto3 and Coldchain's own functions at what the connections name."""
    from coldchain.workflows.services import shared_services

    with with_variables(connection_environment(with_key=with_key)):
        yield shared_services(config)


def mlflow_ui(services: "Services") -> str | None:
    """Where a browser finds MLflow, with no login in the address."""
    address = os.environ.get(_MLFLOW_UI) or services.settings.tracking_uri or ""
    return without_login(address).rstrip("/") if address.startswith(("http://", "https://")) else None


def _find(conn_id: str) -> Connection | None:
    try:
        connection: Connection = Connection.get(conn_id)
    except AirflowNotFoundException:
        return None
    return connection


def _url(connection: Connection) -> str | None:
    """People put the scheme in the host, in the schema, or in the connection's type."""
    if not (host := connection.host):
        return None
    scheme, _, rest = host.rpartition("://")
    scheme = scheme or ("https" if "https" in (connection.schema, connection.conn_type) else "http")
    name, slash, path = rest.partition("/")
    if not slash and connection.schema not in (None, "", "http", "https"):  # the path of a connection given as a URI
        slash, path = "/", connection.schema or ""
    return f"{scheme}://{name}{f':{connection.port}' if connection.port else ''}{slash}{path}".rstrip("/")


def _given(**variables: str | None) -> dict[str, str | None]:
    return {name: value for name, value in variables.items() if value}
