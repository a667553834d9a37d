"""Bundles and exports in a few lines."""

from typing import TYPE_CHECKING

from rich.filesize import decimal

if TYPE_CHECKING:
    from coldchain_registry.bundle import Bundle, Contract, SourceInfo
    from coldchain_registry.publish.publishing import Export


def rows(title: str, pairs: list[tuple[str, object]]) -> str:
    width = max((len(label) for label, _ in pairs), default=0)
    return "\n".join([title, *(f"  {label:{width}}  {value}" for label, value in pairs)])


def contract_rows(contract: "Contract") -> list[tuple[str, object]]:
    sides = (("input", contract.inputs), ("output", contract.outputs))
    return [(side, f"{name}  {spec.describe()}") for side, specs in sides for name, spec in specs.items()]


def wrapper_note(source: "SourceInfo") -> str | None:
    if source.unwrapped:
        return f"{source.wrapper}, left out: unwrapped to the artifact {source.unwrapped} alone"
    return source.wrapper and f"{source.wrapper}, whose predict was the reference"


def bundle_summary(title: str, bundle: "Bundle") -> str:
    pairs = [("source", bundle.manifest.source.uri), *contract_rows(bundle.contract)]
    pairs[1:1] = [("wrapper", note)] if (note := wrapper_note(bundle.manifest.source)) else []
    for name, variant in bundle.manifest.variants.items():
        pairs.append((name, _variant_row(bundle, name)))
        pairs += [("", note) for note in variant.notes]
        pairs += [("", f"It needs a processor with {' and '.join(variant.instructions)}.")] * bool(variant.instructions)
    pairs += [(name, f"left out: {reason.splitlines()[0]}") for name, reason in bundle.manifest.skipped.items()]
    if timing := bundle.manifest.variants[bundle.manifest.fastest].timing:
        threads = f"{timing.threads} thread{'s' * (timing.threads > 1)}"
        pairs.append(("fastest", f"{bundle.manifest.fastest}, at batch {timing.batch_size} on {threads}"))
    if bundle.signed_by:
        pairs.append(("signed by", bundle.signed_by[:16]))
    return rows(title, pairs)


def _variant_row(bundle: "Bundle", name: str) -> str:
    variant, check = bundle.manifest.variants[name], bundle.checks.variants[name]
    error = max((output.scaled_error or 0 for output in check.outputs.values()), default=0)
    speed = f", {variant.timing.p50_ms:.3g} ms" if variant.timing else ""
    titles = f": the {' and the '.join(variant.best_at)}" if variant.best_at else ""
    return f"{check.verdict}, error {error:.1e} of scale, {decimal(variant.size_bytes)}{speed}{titles}"


def export_rows(export: "Export") -> list[tuple[str, object]]:
    return [("source", export.source), ("check", export.verdict), ("key", export.key[:16]), ("bundle", export.location)]
