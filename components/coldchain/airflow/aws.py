"""Reading the store's connection, through the Amazon provider's hook where that is installed."""

import logging
import warnings
from typing import Any

from coldchain.airflow.compat import Connection
from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.store import S3Access

log = logging.getLogger(__name__)

_OURS = {"store", "endpoint_url", "region_name", "aws_session_token"}
_KEYS = {"aws_access_key_id", "aws_secret_access_key"}
_PROVIDERS_IDENTITY = _KEYS | {
    *("role_arn", "assume_role_method", "assume_role_kwargs", "profile_name", "session_kwargs"),
    *("assume_role_with_saml", "assume_role_with_web_identity_federation", "assume_role_with_web_identity_token_file"),
    "assume_role_with_web_identity_federation_audience",
}
_PROVIDERS_OTHER = {"verify", "config_kwargs", "service_config"}
_RETIRED_IDENTITY = {"profile", "aws_account_id", "aws_iam_role", "external_id", "s3_config_file", "s3_config_format"}
"""What the provider once read, and now passes over."""


def s3_access(connection: Connection) -> S3Access:
    """Raises `UsageError` rather than go on as anyone but whom the connection names."""
    extra = {name: value for name, value in connection.extra_dejson.items() if value not in (None, "", {})}
    where, hook = f"The connection {connection.conn_id}", _hook(connection)
    if retired := sorted(extra.keys() & _RETIRED_IDENTITY):
        raise UsageError(
            f"{where} has the extra {', '.join(retired)}, which is not read. Use role_arn or profile_name."
        )
    if not hook and (identity := sorted(extra.keys() & _PROVIDERS_IDENTITY)):
        raise UsageError(
            f"{where} has the extra {', '.join(identity)}, which decides whose identity is used, and which only "
            "the Amazon provider reads.\n"
            "  Install apache-airflow-providers-amazon, or give the keys as the connection's login and password."
        )
    if bool(connection.login) != bool(connection.password) or len(extra.keys() & _KEYS) == 1:
        raise UsageError(f"{where} has only one of an access key and its secret. Give both, or neither.")
    if "aws_session_token" in extra and not (connection.login or extra.keys() & _KEYS):
        raise UsageError(f"{where} has a session token without its access key and secret.")
    if ignored := sorted(extra.keys() - _OURS - ((_PROVIDERS_IDENTITY | _PROVIDERS_OTHER) if hook else set())):
        advice = " The Amazon provider is not installed." if _PROVIDERS_OTHER & set(ignored) else ""
        log.warning("%s has the extra %s, which is ignored.%s", where, ", ".join(ignored), advice)
    if hook:
        return _through(hook, extra, where)
    return S3Access(
        aws_access_key_id=connection.login or None,
        aws_secret_access_key=connection.password or None,
        **{name: extra.get(name) for name in _OURS - {"store"}},
    )


def _hook(connection: Connection) -> Any:
    try:
        from airflow.providers.amazon.aws.hooks.base_aws import AwsGenericHook
    except ModuleNotFoundError as error:
        if not "airflow.providers.amazon".startswith(error.name or "?"):
            raise
        return None
    hook = AwsGenericHook(connection.conn_id, client_type="s3")
    hook.get_connection = lambda _: connection  # if its own look-up failed, it would go on as the worker
    return hook


def _through(hook: Any, extra: dict[str, Any], where: str) -> S3Access:
    from botocore import exceptions

    from coldchain_registry.aws import is_temporary

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*expected connection type")  # it may be Generic
            config = hook.conn_config
        session, keys = hook.get_session(), {}
        if config.aws_access_key_id or config.role_arn or config.profile_name:  # MLflow can only be given the keys
            if (credentials := session.get_credentials()) is None:
                raise exceptions.NoCredentialsError
            now = credentials.get_frozen_credentials()
            keys = {"aws_access_key_id": now.access_key, "aws_secret_access_key": now.secret_key}
            keys["aws_session_token"] = now.token
    except (exceptions.ClientError, exceptions.BotoCoreError, NotImplementedError, TypeError, ValueError) as error:
        is_down = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        passes = is_down or (isinstance(error, exceptions.ClientError) and is_temporary(error))
        raise (Unavailable if passes else UsageError)(f"{where} gives no AWS credentials: {error}") from error
    verify = config.verify
    return S3Access(
        endpoint_url=config.get_service_endpoint_url("s3") or None,
        region_name=config.region_name or session.region_name,
        verify={"true": True, "false": False, "": None}.get(verify.lower(), verify)
        if isinstance(verify, str)
        else verify,
        config=extra.get("config_kwargs", {}),
        session=session,
        **keys,
    )
