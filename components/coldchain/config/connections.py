"""Addresses and logins that take the place of those in the settings and the environment, as Airflow's do."""

from pydantic import Field

from coldchain_registry.bundle import Record
from coldchain_registry.mlflow.environment import Environment
from coldchain_registry.store import S3Access


class Connections(Record):
    settings: dict[str, str] = Field(default={}, repr=False)
    """Values of `tracking_uri`, `registry_uri`, `store` and `signing_key_pem`."""
    mlflow_ui: str | None = None
    mlflow_login: str | None = None
    mlflow_password: str | None = Field(default=None, repr=False)
    """With no login, it is a token."""
    s3: S3Access = S3Access()

    def logins(self) -> Environment:
        """The variables that MLflow reads. A login removes those it leaves unset, so as not to mix with another."""
        s3, password = self.s3, self.mlflow_password
        addresses = {
            "AWS_ENDPOINT_URL_S3": s3.endpoint_url,  # AWS_ENDPOINT_URL would take STS and KMS there too
            "AWS_DEFAULT_REGION": s3.region_name,
            "AWS_CA_BUNDLE": s3.verify if isinstance(s3.verify, str) else None,
            "MLFLOW_S3_IGNORE_TLS": "true" if s3.verify is False else None,
        }
        variables: dict[str, str | None] = {name: value for name, value in addresses.items() if value}
        if password:
            variables["MLFLOW_TRACKING_USERNAME"] = self.mlflow_login
            variables["MLFLOW_TRACKING_PASSWORD"] = password if self.mlflow_login else None
            variables["MLFLOW_TRACKING_TOKEN"] = None if self.mlflow_login else password
        if s3.aws_access_key_id:
            variables |= {name.upper(): value for name, value in s3 if name.startswith("aws_")}
        return variables
