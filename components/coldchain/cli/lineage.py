"""`lineage`, as a tree or as a Mermaid diagram."""

import json
import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.promoting import At, describe_entry, later_moves, one_line
from coldchain.cli.summaries import wrapper_note

if TYPE_CHECKING:
    from coldchain_registry.audit.lineage import Lineage, Trace

_UNKNOWN = "(unknown)"


class Format(StrEnum):
    TREE = "tree"
    JSON = "json"
    MERMAID = "mermaid"


class _Branch(NamedTuple):
    label: str
    children: tuple["_Branch", ...] = ()


@command("coldchain lineage models:/digits-frozen@production --format mermaid")
def lineage(
    subject: Annotated[
        str,
        Argument(
            metavar="MODEL_URI_OR_FILE",
            help="An export, a bundle's folder or one model file; or a source version or runs:/ID, for its exports.",
        ),
    ],
    config: Path | None,
    form: Annotated[Format, Option("--format", help="How to print it.")] = Format.TREE,
    at: At = None,
) -> Outcome:
    """Show where a model came from, and what became of it."""
    result = coldchain.lineage(subject, at=at, config=config)
    if form is Format.JSON:
        return Outcome(result, result.model_dump_json(indent=2))
    if form is Format.MERMAID:
        return Outcome(result, _mermaid(result))
    trees = ["\n".join(_drawn(_tree(trace))) for trace in result.exports]
    if result.at is None:
        return Outcome(result, "\n\n".join(trees) or f"No export came from {subject}")
    title = f"{subject} at {result.at:%Y-%m-%d %H:%M:%S} UTC"
    shown = "\n\n".join([title, *trees]) if trees else f"{title}: no export yet"
    return Outcome(result, shown + later_moves(result.later_that_day))


def _title(trace: "Trace") -> str:
    return trace.uri or (f"an export of {trace.name}" if trace.name else "an unpublished bundle")


def _tree(trace: "Trace") -> _Branch:
    source, run = trace.source, _Branch(f"training run: {_UNKNOWN}")
    if training := source.training:
        datasets = ", ".join(f"{dataset.name} ({dataset.digest})" for dataset in training.datasets)
        facts = {
            "git commit": training.git_commit,
            "datasets": datasets,
            "parameters": _pairs(training.parameters),
            "metrics": _pairs({name: f"{value:.6g}" for name, value in training.metrics.items()}),
        }
        run = _Branch(
            f"training run: {training.run_id}", tuple(_Branch(f"{k}: {v or _UNKNOWN}") for k, v in facts.items())
        )
    signer = f"signed by {trace.signed_by[:16]}" if trace.signed_by else "not signed"
    airflow = _pairs(trace.built.airflow) or "none, it was built outside Airflow" if trace.built else _UNKNOWN
    entries = tuple(_Branch(describe_entry(entry)) for entry in trace.promotions)
    children = (
        *(_Branch(f"this file: {name}") for name in trace.matched),
        _Branch(f"export: {f'key {trace.key[:16]}, ' if trace.key else ''}check {trace.verdict}, {signer}"),
        _Branch(f"source: {source.uri}, {source.format or 'format unknown'}, SHA-256 {source.digest[:16]}", (run,)),
        *([_Branch(f"wrapper: {note}")] if (note := wrapper_note(source)) else []),
        _Branch(f"recipe: {json.dumps(trace.recipe, ensure_ascii=False) if trace.recipe else 'the defaults'}"),
        _Branch(f"toolchain: {_pairs(trace.toolchain) or _UNKNOWN}"),
        _Branch(f"built: {f'{trace.built.started:%Y-%m-%d %H:%M:%S} UTC' if trace.built else _UNKNOWN}"),
        _Branch(f"Airflow run: {airflow}"),
        _Branch("promotions" if entries else "promotions: none", entries),
        *([_Branch("gaps", tuple(map(_Branch, trace.gaps)))] if trace.gaps else []),
    )
    return _Branch(" ".join([_title(trace), *(f"@{alias}" for alias in trace.aliases)]), children)


def _pairs(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _drawn(branch: _Branch) -> Iterator[str]:
    """The lines of a tree. Unlike rich's they never wrap, so a digest or a URI can be copied or searched for."""
    yield one_line(branch.label)
    for number, child in enumerate(branch.children, 1):
        first, rest = ("└── ", "    ") if number == len(branch.children) else ("├── ", "│   ")
        for index, line in enumerate(_drawn(child)):
            yield (rest if index else first) + line


def _mermaid(result: "Lineage") -> str:
    edges: list[tuple[str, str]] = []
    for trace in result.exports:
        training, export = trace.source.training, _title(trace)
        run = f"run {training.run_id if training else _UNKNOWN}"
        if training:
            edges += [(f"dataset {item.name} ({item.digest})", run) for item in training.datasets]
            edges.append((f"commit {training.git_commit or _UNKNOWN}", run))
        inner = [f"unwrapped to {trace.source.unwrapped}"] if trace.source.unwrapped else []
        edges += pairwise([run, trace.source.uri, *(f"{trace.source.uri} {step}" for step in inner), export])
        if trace.built and trace.built.airflow:
            edges.append((f"Airflow {_pairs(trace.built.airflow)}", export))
        edges += [(export, describe_entry(entry)) for entry in trace.promotions]
    labels = dict.fromkeys(label for edge in edges for label in edge) or [result.subject]
    ids = {label: f"n{number}" for number, label in enumerate(labels)}
    nodes = [f'{node}["{_escaped(label)}"]' for label, node in ids.items()]
    moment = [f"%% at {result.at:%Y-%m-%d %H:%M:%S} UTC"] if result.at else []
    arrows = [f"{ids[start]} --> {ids[end]}" for start, end in dict.fromkeys(edges)]
    return "\n  ".join(["flowchart LR", *moment, *nodes, *arrows])


def _escaped(label: str) -> str:
    return re.sub(r"[^\w .,:/@=()-]", lambda match: f"#{ord(match[0])};", label)
