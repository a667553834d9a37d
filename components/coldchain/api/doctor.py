"""`doctor`: try each thing that an export needs, and say how to mend what does not work."""

import io
import logging
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Literal

from coldchain import builder
from coldchain.builder.interpreter import Builder, find_builder, is_waiting_to_be_made, naming_builder
from coldchain.config.requirements import installed_versions, missing
from coldchain.config.settings import Config
from coldchain.config.targets import TARGETS
from coldchain.isolation import ChildRaised
from coldchain.isolation.interpreters import distribution
from coldchain.runtimes.tfjs.packages import tfjs_packages
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Record
from coldchain_registry.errors import CheckFailed, ColdchainError, MissingExtra, UsageError
from coldchain_registry.publish.signers import is_new
from coldchain_registry.shortages import reporting_shortages
from coldchain_registry.store import Store, in_parallel
from coldchain_registry.store.roles import PROBE

log = logging.getLogger(__name__)

_RACERS = 4


class Diagnosis(Record):
    subject: str
    state: Literal["ok", "limited", "absent", "broken"]
    """What is absent is needed by nothing that is configured, or is created on first use. What is limited works.
    """
    detail: str
    status: int = 0
    """The exit status of a command that meets this fault."""


class _Absent(Exception):
    pass


class _Limited(Exception):
    pass


def doctor(*, config: Config = None) -> list[Diagnosis]:
    """Check the settings, MLflow, the store, the keys, the builder and Node. Every fault is reported, none raised.

    It creates no database and no key. It tries each permission in S3 that the `role` in the settings needs. Unless that
    role never writes, it also writes two small objects below the store's `staging/` and deletes them.
    """
    try:
        services = Services(config)
    except UsageError as error:
        return [Diagnosis(subject="settings", state="broken", detail=str(error), status=error.exit_status)]
    return [_diagnose(subject, partial(examine, services)) for subject, examine in _examinations()]


def _examinations() -> Iterator[tuple[str, Callable[[Services], str]]]:
    yield from {"settings": _recipes, "MLflow": _mlflow, "store": _store, "keys": _keys, "airflow": _airflow}.items()
    working = list[Builder]()  # the builder, once it has passed
    yield "builder", partial(_builder, working)
    for target in TARGETS:
        yield target, partial(_target, target, working)


def _diagnose(subject: str, examine: Callable[[], str]) -> Diagnosis:
    log.debug("Checking %s", subject)
    try:
        with reporting_shortages():
            return Diagnosis(subject=subject, state="ok", detail=examine())
    except _Limited as reason:
        return Diagnosis(subject=subject, state="limited", detail=str(reason))
    except _Absent as reason:
        return Diagnosis(subject=subject, state="absent", detail=str(reason))
    except ColdchainError as error:
        return Diagnosis(subject=subject, state="broken", detail=str(error), status=error.exit_status)


def _recipes(services: Services) -> str:
    for recipe in services.settings.models.values():
        recipe.require_files()
    return f"recipes for {', '.join(services.settings.models) or 'no model'}"


def _mlflow(services: Services) -> str:
    settings = services.settings
    if not (settings.tracking_uri or settings.registry_uri) and not (services.home / "mlflow.db").exists():
        raise _Absent("No database yet. Run `coldchain init`, or set MLFLOW_TRACKING_URI.")
    log.info("Asking MLflow")
    tracking = services.tracking
    from coldchain_registry.mlflow.permissions import lacking_permissions  # MLflow takes seconds to import

    names = tracking.names()
    summary = f"{tracking.place.rstrip(',')}, registered models: {len(names)}"
    if settings.role in ("reader", "gc") or not (lacks := list(lacking_permissions(tracking, settings.models, names))):
        return summary
    detail = "\n  ".join([f"{summary}. This user lacks:", *(lack.detail for lack in lacks)])
    raise UsageError(detail) if any(lack.blocks for lack in lacks) else _Limited(detail)


def _store(services: Services) -> str:
    location = services.store_location
    if "://" not in location and not Path(location).exists():
        raise _Absent(f"No folder {location} yet. Run `coldchain init`, or set COLDCHAIN_STORE.")
    allowed = _permissions(services)
    if services.settings.role in ("reader", "gc"):
        is_new(services.store)  # fails unless the store can be listed
        return f"{location}{allowed}"
    log.info("Writing to the store")
    prefix = f"staging/{PROBE}{uuid.uuid4().hex}"
    fault = _conditional_write_fault(services.store, prefix)
    services.store.delete_below(prefix)
    if fault:
        raise CheckFailed(
            f"{location} does not honour conditional writes: {fault}. Exports and promotions could overwrite each "
            "other. Use a server that honours If-None-Match, such as AWS S3 or SeaweedFS 4.18 and later."
        )
    return f"{location}, conditional writes are honoured{allowed}"


def _permissions(services: Services) -> str:
    """Raise unless a bucket allows all that the role needs. Returns what to add to the store's diagnosis."""
    from coldchain_registry.store.s3 import S3Store  # boto3 is slow to import
    from coldchain_registry.store.s3_permissions import denied_permissions

    settings, store = services.settings, services.store
    role = settings.role or ("signer" if settings.signing_key or settings.signing_key_pem else None)
    if role is None or not isinstance(store, S3Store):
        return ""
    log.info("Trying the permissions of the role %s", role)
    if denied := denied_permissions(store, role):
        raise UsageError("\n  ".join([f"The role {role} needs permissions that these credentials lack:", *denied]))
    return f", the role {role} has its permissions"


def _conditional_write_fault(store: Store, prefix: str) -> str | None:
    def create(name: str, number: int) -> bool:
        return store.create(f"{prefix}/{name}", io.BytesIO(b"%d" % number))

    create("again", 1)
    if create("again", 2) or store.read(f"{prefix}/again") != b"1":
        return "a second write to one key was accepted"
    winners = sum(in_parallel(partial(create, "race"), range(_RACERS)))
    return f"{winners} of {_RACERS} racing writes to one key were accepted" if winners > 1 else None


def _keys(services: Services) -> str:
    trusted = services.trusted
    if services.own_key is None and services.may_generate_key:
        raise _Absent("No signing key yet. Run `coldchain init`, or set COLDCHAIN_SIGNING_KEY.")
    if (role := services.settings.role) not in (None, "signer"):
        if not trusted:
            raise UsageError(f"The role {role} trusts no key. Put the signers' public keys in the trusted_keys folder.")
        return f"trusted keys: {len(trusted)}"
    if role is None and services.own_key is None and trusted and "://" not in services.store_location:
        raise _Absent(f"No signing key, so this can only read, with trusted keys: {len(trusted)}.")
    services.signer.sign("application/vnd.coldchain.doctor", b"")  # KMS may show a key that it will not sign with
    return f"signs with {services.signer.id[:16]}, trusted keys: {len(trusted)}"


def _airflow(services: Services) -> str:
    try:
        return f"apache-airflow {metadata.version('apache-airflow')}"
    except metadata.PackageNotFoundError:
        raise _Absent(f"Only the DAGs need it. Install with: pip install '{distribution()}[airflow]'") from None


def _builder(working: list[Builder], services: Services) -> str:
    machine = services.settings.machine()
    if services.settings.role in ("reader", "gc"):
        raise _Absent(f"The role {services.settings.role} builds nothing.")
    if is_waiting_to_be_made(machine):
        raise _Absent('The first export makes one. To make and try it now, set builder = "auto".')
    found = find_builder(machine)
    if found.python:
        log.info("Trying the builder")
        try:
            builder.call_isolated(machine, builder.try_frameworks, what=f"The builder {found.python}")
        except ChildRaised as error:
            raise UsageError(f"The builder {found.python} does not work: {str(error).splitlines()[-1]}") from error
    working.append(found)
    return f"{found.python or 'this interpreter'}, Python {found.versions('python')}"


def _target(target: str, working: list[Builder], services: Services) -> str:
    """Whether the builder can write it or, if there is none, whether it can be loaded here."""
    if not working:
        if reason := missing(target, to_write=False):
            raise _Absent(reason)
        return _listed(installed_versions(target))
    (python, versions), machine = working[0], services.settings.machine()
    if reason := missing(target, versions):
        needed_by = [name for name, recipe in services.settings.models.items() if target in recipe.targets]
        if target != "graphdef" and not needed_by:
            raise _Absent(reason)
        with naming_builder(python):
            raise MissingExtra(f"{reason}\nThe recipe of {needed_by[0]} names it." if needed_by else reason)
    if target == "tfjs" and machine.tfjs_packages:
        tfjs_packages(machine)
    return _listed(installed_versions(target, versions))


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
