"""`audit`: is everything still as it was published?"""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from coldchain.config.settings import Config
from coldchain.workflows.replay import replaying
from coldchain.workflows.services import Services
from coldchain_registry.audit import Audit, Serving, run_audit
from coldchain_registry.errors import UsageError


def audit(
    name: str | None = None, *, replay: bool = False, heads: Mapping[str, str] | None = None, config: Config = None
) -> Audit:
    """Hash again every bundle, source and deployment of the exported model `name`, or of all; check logs and aliases.

    Findings are returned and not raised: look at `ok`. `heads` are the `heads` of an earlier audit, kept somewhere
    else, which show if a log was cut short. `replay` also runs each variant on its stored probes, in the builder.
    """
    services = Services(config)
    if (store := services.settings.store) and "://" not in store and not Path(store).is_dir():
        raise UsageError(f"The store {store} is not a folder, so there is nothing to audit. Is it mounted?")
    serving = Serving(services.settings.destinations(), services.settings.connections.s3)
    with replaying(services.settings.machine()) if replay else nullcontext() as replayer:
        return run_audit(services.registry, name, heads or {}, replayer, serving)
