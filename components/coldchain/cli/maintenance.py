"""Commands that look after the whole registry."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain_registry.errors import UsageError, VerificationFailed

if TYPE_CHECKING:
    from coldchain_registry.audit import Audit


@command("coldchain audit digits-frozen --replay")
def audit(
    config: Path | None,
    name: Annotated[str | None, Argument(help="An exported model.", show_default="all")] = None,
    replay: Annotated[bool, Option("--replay", help="Also run each variant on its stored probes.")] = False,
    head: Annotated[
        list[str] | None, Option(metavar="[NAME=]HEAD", help="A log's head, as an earlier audit printed it.")
    ] = None,
) -> Outcome:
    """Hash everything again, and report all that is not as it was published."""
    result = coldchain.audit(name, replay=replay, heads=parse_heads(head, name), config=config)
    parts = [
        section("Findings", [f"{item.subject}: {item.detail}" for item in result.findings]),
        section("Notes", [f"{item.subject}: {item.detail}" for item in result.notes]),
        section("Log heads, to keep elsewhere", [f"{model}={value}" for model, value in result.heads.items()]),
        audit_verdict(result) + (f", {count(result.replayed, 'variant')} replayed" if replay else ""),
    ]
    return Outcome(result, "\n\n".join(filter(None, parts)), 0 if result.ok else VerificationFailed.exit_status)


@command("coldchain reconcile --retry")
def reconcile(
    config: Path | None,
    retry: Annotated[bool, Option("--retry", help="Try again what was refused or rejected.")] = False,
    backfill: Annotated[
        int | None,
        Option(metavar="N", help="Export this many versions from before the watch began.", show_default="the policy's"),
    ] = None,
) -> Outcome:
    """Export what the recipes watch, follow source aliases, and repair MLflow and deployments from the log."""
    result = coldchain.reconcile(retry=retry, backfill=backfill, config=config)
    parts = [
        section("Repaired", result.repairs),
        section("Exported", [f"{export.source} as {export.uri}" for export in result.exports]),
        section("Followed", [f"{item.subject}: {item.detail}" for item in result.promotions]),
        section(
            "Deployed", [f"version {item.version} of {item.name} as {item.location}" for item in result.deployments]
        ),
        section("Failed", [f"{item.subject}: {item.error}" for item in result.failures]),
        section("Left alone", [f"{item.subject} ({item.state}): {item.detail}" for item in result.waiting]),
    ]
    idle = "Nothing is pending" if result.watched else "No recipe watches a model: see [models.NAME.policy] in the docs"
    return Outcome(result, "\n\n".join(filter(None, parts)) or idle, result.status)


@command("coldchain gc --delete --grace-hours 48")
def gc(
    config: Path | None,
    delete: Annotated[bool, Option("--delete", help="Remove them. Without this it is a dry run.")] = False,
    grace_hours: Annotated[float, Option(help="Keep what is younger. Longer than any export takes.")] = 24,
) -> Outcome:
    """List, or remove, what failed attempts left in the store."""
    result = coldchain.gc(delete=delete, grace_hours=grace_hours, config=config)
    groups = {"Removed" if delete else "Would remove, with --delete": result.leftovers, "Too recent": result.recent}
    parts = [
        section(title, [f"{item.prefix}: {item.what}, {decimal(item.size_bytes)}" for item in items])
        for title, items in groups.items()
    ]
    if result.kept_as_versions:
        parts.append("The bucket is versioned: these take up room until a lifecycle rule expires their old versions.")
    return Outcome(result, "\n\n".join(filter(None, parts)) or "The store has no leftovers")


def parse_heads(given: Sequence[str] | None, name: str | None = None) -> dict[str, str]:
    """The values of `--head` by model. `name` is the model of one that names none."""
    heads = {model or name or "": value for model, _, value in (item.strip().rpartition("=") for item in given or [])}
    if "" in heads or len(heads) < len(given or []):
        raise UsageError("Give one head for each model, and say whose it is: --head NAME=HEAD.")
    return heads


def audit_verdict(result: "Audit") -> str:
    found = count(len(result.findings), "finding") if result.findings else "No findings"
    return f"{found} in {count(result.bundles, 'bundle')} of {count(len(result.models), 'model')}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def section(title: str, lines: Sequence[str]) -> str:
    return "\n".join([title, *(textwrap.indent(line, "  ") for line in lines)]) if lines else ""
