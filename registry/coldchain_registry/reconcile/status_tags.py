"""What became of a source version or a followed alias, noted in MLflow's tags so that planning needs only metadata.

A status is never trusted to allow anything. Losing one costs a repeated attempt, which finds its own earlier result.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, Self

from pydantic import AwareDatetime, ValidationError

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import json_digest
from coldchain_registry.errors import CheckFailed, ColdchainError, Refused, UsageError, is_outage
from coldchain_registry.mlflow.entities import Model, Version
from coldchain_registry.mlflow.model_uri import EXPORT_SUFFIX, ModelUri, SourceUri, parse_source
from coldchain_registry.promotion.log_entry import SourceVersion
from coldchain_registry.reconcile.source_tags import set_source_tag, versions_with_kept_tags
from coldchain_registry.shortages import reporting_shortages

if TYPE_CHECKING:
    from coldchain_registry.mlflow.tracking import Tracking

STATE_TAG = "coldchain.state"
PROBLEM_TAG = "coldchain.problem"
"""On a source version, for people: why it has no export."""
RUN_TAG = "coldchain.airflow_run"
"""On a source version: the run that last took up its export. Other runs leave it alone while that one lives."""
FOLLOW_TAG = "coldchain.follow"
"""With `.ALIAS` added: on a source model, the status; on its version, the same as a sentence."""

FIRST_WAIT = timedelta(minutes=1)
LONGEST_WAIT = timedelta(hours=6)
_MAX_REASON_LENGTH = 4000


class _Status(Record):
    """People see a status on MLflow's page, so it is written as `failing; tries: 2; not before: ...`."""

    def text(self) -> str:
        fields = self.model_dump(mode="json", exclude_defaults=True)
        parts = [fields.pop("state")]
        for name, value in fields.items():
            inner = {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
            parts += [f"{label.replace('_', ' ')}: {item}" for label, item in inner.items()]
        return "; ".join(parts)

    @classmethod
    def _in(cls, tags: Mapping[str, str], tag: str) -> Self | None:
        text = tags.get(tag, "")
        try:  # earlier releases wrote JSON
            return cls.model_validate_json(text) if text.startswith("{") else cls.model_validate(_fields(text))
        except ValidationError:
            return None


def _fields(text: str) -> dict[str, object]:
    state, *parts = text.split("; ")
    plain, nested = {"state": state}, dict[str, dict[str, str]]()
    for part in parts:
        label, _, value = part.partition(":")
        outer, _, name = label.replace(" ", "_").rpartition(".")
        (nested.setdefault(outer, {}) if outer else plain)[name] = value.strip()
    return {**plain, **nested}


class ExportStatus(_Status):
    state: Literal["exported", "refused", "failing"]
    tries: int = 0
    not_before: AwareDatetime | None = None
    key: str | None = None
    recipe: str
    version: str
    """A digest of the version's identity, since copying a version in MLflow copies its tags."""


class FollowStatus(_Status):
    """The last source version that was considered for an alias without being promoted to it."""

    state: Literal["held", "refused", "awaiting", "rejected"]
    source: SourceVersion
    after: str
    """The digest of the alias's last log entry at the time. A newer entry voids the status."""
    conditions: str
    """A digest of what the gates depended on."""
    round: int = 0
    """Rises on each retry and each move of the source alias, so that each makes a new approval request."""


def export_status(version: Version) -> ExportStatus | None:
    status = ExportStatus._in(version.tags, STATE_TAG)
    return status if status and status.version == _identity(version) else None


class Attempt(Record):
    """One try at exporting a source version, and the way to record how it ended."""

    name: str
    """The source's registered name, or its URI if it has no version."""
    source: SourceVersion | None
    recipe: str | None
    """A digest of the model's build recipe. None if another was used, so that the result settles nothing."""
    export_as: str | None = None
    """The NAME of `NAME-frozen`, if that is not the source's."""

    @classmethod
    def at(cls, version: Version, recipe: str | None) -> Self:
        return cls(name=version.name, source=SourceVersion.of(version), recipe=recipe)

    @property
    def uri(self) -> SourceUri:
        return ModelUri(self.name, self.source.number) if self.source else parse_source(self.name)

    def succeeded(self, tracking: "Tracking", key: str) -> None:
        if (version := self._version(tracking)) is None:
            return
        if version.tags.get(PROBLEM_TAG):
            set_source_tag(tracking, self.name, version.number, PROBLEM_TAG, None)
        if self.recipe:
            status = ExportStatus(version=_identity(version), recipe=self.recipe, state="exported", key=key)
            _set(tracking, version, status)

    def failed(self, tracking: "Tracking", error: Exception) -> None:
        """Record a refusal as final, and any other failure with a wait that doubles on each try."""
        if (version := self._version(tracking)) is None:
            return
        set_source_tag(tracking, self.name, version.number, PROBLEM_TAG, str(error)[:_MAX_REASON_LENGTH])
        if self.recipe is None:
            return
        status = ExportStatus(version=_identity(version), recipe=self.recipe, state="refused")
        if not isinstance(error, Refused | CheckFailed):
            earlier = export_status(version)
            tries = earlier.tries if earlier and earlier.recipe == self.recipe else 0
            not_before = datetime.now(UTC) + min(FIRST_WAIT * 2 ** min(tries, 20), LONGEST_WAIT)
            status = status.model_copy(update={"state": "failing", "tries": tries + 1, "not_before": not_before})
        _set(tracking, version, status)

    @contextmanager
    def recording_failure(self, tracking: Callable[[], "Tracking"]) -> Iterator[None]:
        """Record any failure but an outage, which says nothing about the model."""
        try:
            with reporting_shortages():
                yield
        except Exception as error:
            if not is_outage(error):
                with suppress(ColdchainError):  # the first error is the one to report
                    self.failed(tracking(), error)
            raise

    def _version(self, tracking: "Tracking") -> Version | None:
        """The version to note the result on. An export under another name says nothing of the model's own."""
        with suppress(UsageError):  # it was deleted meanwhile
            if self.source and not self.export_as:
                version = tracking.resolve(ModelUri(self.name, self.source.number))
                if SourceVersion.of(version) == self.source:
                    return versions_with_kept_tags([version], tracking.model(self.name + EXPORT_SUFFIX))[0]
        return None


def follow_status(source: Model, alias: str, after: str) -> FollowStatus | None:
    status = FollowStatus._in(source.tags, f"{FOLLOW_TAG}.{alias}")
    return status if status and status.after == after else None


def set_follow_status(tracking: "Tracking", name: str, alias: str, status: FollowStatus, detail: str) -> None:
    describe_follow(tracking, name, status.source.number, alias, detail)
    set_source_tag(tracking, name, None, f"{FOLLOW_TAG}.{alias}", status.text())


def describe_follow(tracking: "Tracking", name: str, number: int, alias: str, detail: str) -> None:
    set_source_tag(tracking, name, number, f"{FOLLOW_TAG}.{alias}", detail[:_MAX_REASON_LENGTH])


def _identity(version: Version) -> str:
    return json_digest([version.name, version.number, version.created_ms])[:16]


def _set(tracking: "Tracking", version: Version, status: ExportStatus) -> None:
    set_source_tag(tracking, version.name, version.number, STATE_TAG, status.text())
