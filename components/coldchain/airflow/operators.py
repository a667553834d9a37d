"""The one operator: it connects, calls a step, and decides whether a failure is worth another try."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

from coldchain.airflow import compat
from coldchain.airflow.compat import AirflowFailException, BaseOperator, BaseOperatorLink, Context
from coldchain.airflow.connections import read_connections
from coldchain.isolation import ChildRaised
from coldchain.workflows.openlineage import Step, datasets_of
from coldchain_registry.errors import ColdchainError, is_outage
from coldchain_registry.mlflow.model_uri import ModelUri, SourceUri, without_login
from coldchain_registry.shortages import reporting_shortages

if TYPE_CHECKING:
    from coldchain.workflows.services import Services

MAX_REASON_LENGTH = 4000
_DEFAULTED = ("queue", "executor_config")
"""Given as None, these are left to the DAG's `default_args`."""


class MlflowVersionLink(BaseOperatorLink):
    name = "MLflow version"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        return getattr(operator, "link", "") or compat.kept_link(ti_key)


@dataclass(frozen=True)
class Call:
    """What a step is given, beside its arguments."""

    services: "Services"
    context: Context
    operator: "ColdchainOperator"

    @property
    def run(self) -> dict[str, str]:
        instance = self.context["ti"]
        return {"dag_id": instance.dag_id, "run_id": instance.run_id}

    @property
    def by(self) -> str:
        return "Airflow {dag_id}, run {run_id}".format(**self.run)

    def is_live(self, dag_id: str, run_id: str) -> bool:
        return compat.count_runs(self.context, dag_id, run_id, ["queued", "running"]) > 0

    def will_retry(self, error: BaseException) -> bool:
        instance = self.context["ti"]
        return not _is_final(error) and bool(instance.try_number <= instance.max_tries)

    def show(self, uri: SourceUri) -> None:
        """Name a mapped task after the first version that it shows, and link the task to the last."""
        self.operator.subject = self.operator.subject or str(uri).removeprefix("models:/")
        settings = self.services.settings
        ui = without_login(
            settings.connections.mlflow_ui or settings.registry_uri or settings.tracking_uri or ""
        ).rstrip("/")
        if isinstance(uri, ModelUri) and ui.startswith(("http://", "https://")):
            version = f"/versions/{uri.version}" if uri.version else ""
            self.operator.link = f"{ui}/#/models/{quote(uri.name, safe='')}{version}"
            compat.keep_link(self.context, self.operator.link)


class ColdchainOperator(BaseOperator):
    """Call `step(call, **arguments)`, whose result is small JSON. An outage is retried for about 20 minutes."""

    template_fields = ("arguments", "config")
    template_fields_renderers = {"arguments": "json"}
    operator_extra_links = (MlflowVersionLink(),)
    custom_operator_name = "Coldchain"
    ui_color = "#d6ecfa"

    def __init__(
        self,
        *,
        step: Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        config: str | None = None,
        with_key: bool = False,
        retries: int = 6,
        retry_delay: timedelta = timedelta(seconds=15),
        retry_exponential_backoff: float = compat.DOUBLING,
        max_retry_delay: timedelta = timedelta(minutes=10),
        **kwargs: Any,
    ) -> None:
        super().__init__(
            retries=retries,
            retry_delay=retry_delay,
            retry_exponential_backoff=retry_exponential_backoff,
            max_retry_delay=max_retry_delay,
            **{name: value for name, value in kwargs.items() if value is not None or name not in _DEFAULTED},
        )
        self.step, self.arguments, self.config, self.with_key = step, dict(arguments or {}), config, with_key
        self.subject = self.link = ""
        self._lineage_steps: list[Step] = []

    def execute(self, context: Context) -> Any:
        from coldchain.workflows.services import shared_services

        try:
            with reporting_shortages():
                services = shared_services(self.config, read_connections(with_key=self.with_key))
                services.lineage_steps = self._lineage_steps = []
                return self.step(Call(services, context, self), **self.arguments)
        except (ColdchainError, ChildRaised) as error:
            if not _is_final(error):
                raise
            fail(context, str(error))

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """What the task read and wrote. Airflow's OpenLineage provider asks for it, and sends it."""
        from airflow.providers.openlineage.extractors import OperatorLineage

        return OperatorLineage(**datasets_of(self._lineage_steps))


def _is_final(error: BaseException) -> bool:
    return isinstance(error, ColdchainError | ChildRaised) and not is_outage(error)


def fail(context: Context, reason: str) -> NoReturn:
    """Fail with no retry. The reason is in the log, and in the XCom `reason` for callbacks and for the API."""
    context["ti"].xcom_push("reason", reason[:MAX_REASON_LENGTH])
    raise AirflowFailException(reason) from None
