"""Create the databases, buckets, connections, signing key and login of compose.yaml. It keeps whatever exists."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import boto3
import sqlalchemy

from coldchain_registry.mlflow.embedded import create_file
from coldchain_registry.mlflow.private import create_tables
from coldchain_registry.signing.keys import SigningKey

AIRFLOW_DATABASE = os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]


def create_databases() -> None:
    server = sqlalchemy.make_url(AIRFLOW_DATABASE).set(database="postgres")
    with sqlalchemy.create_engine(server, isolation_level="AUTOCOMMIT").connect() as connection:
        existing = set(connection.scalars(sqlalchemy.text("SELECT datname FROM pg_database")))
        for name in {"airflow", "mlflow"} - existing:
            connection.execute(sqlalchemy.text(f"CREATE DATABASE {name}"))
    # MLflow's tables are made here because of several server processes that race to make them, most fail.
    create_tables(os.environ["MLFLOW_BACKEND_STORE_URI"], "mlflow-artifacts:/")
    subprocess.run(["airflow", "db", "migrate"], check=True)


def create_buckets() -> None:
    client = boto3.client("s3")
    for bucket in ("coldchain", "mlflow"):
        with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=bucket)


def create_connections() -> SigningKey:
    """The private key is kept only in Airflow's database, encrypted with the Fernet key."""
    from airflow.models import Connection
    from airflow.utils.session import create_session

    store = {"store": "s3://coldchain", "endpoint_url": os.environ["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    wanted = [
        Connection(
            "coldchain_mlflow",
            "generic",
            host=os.environ["MLFLOW_URL"],
            extra=json.dumps({"ui_url": os.environ["MLFLOW_UI_URL"]}),
        ),
        Connection(
            "coldchain_store",
            "generic",
            login=os.environ["AWS_ACCESS_KEY_ID"],
            password=os.environ["AWS_SECRET_ACCESS_KEY"],
            extra=json.dumps(store),
        ),
        Connection("coldchain_signing_key", "generic", password=SigningKey.generate().private_pem.decode()),
    ]
    with create_session() as session:
        standing = {connection.conn_id: connection for connection in session.scalars(sqlalchemy.select(Connection))}
        for connection in wanted:
            session.add(standing.setdefault(connection.conn_id, connection))
        return SigningKey.from_pem(standing["coldchain_signing_key"].password.encode(), "coldchain_signing_key")


def main() -> None:
    create_databases()
    create_buckets()
    key = create_connections()
    create_file(Path(os.environ["COLDCHAIN_TRUSTED_KEYS"], f"{key.id[:16]}.pem"), key.public_pem)
    logins = Path(os.environ["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"])
    create_file(logins, json.dumps({"admin": os.environ["ADMIN_PASSWORD"]}).encode(), mode=0o600)
    print(f"Ready. Bundles are signed by key {key.id[:16]}:\n{key.public_pem.decode()}")


if __name__ == "__main__":
    main()
