"""Commands for getting started."""

import shlex
from pathlib import Path

import coldchain
from coldchain.cli.app import Outcome, command
from coldchain.cli.maintenance import audit_verdict
from coldchain.cli.summaries import export_rows, rows
from coldchain_registry.errors import VerificationFailed


@command("coldchain demo")
def demo(config: Path | None) -> Outcome:
    """Train, export and promote a digit classifier, keep a worse one out, and write the record."""
    result = coldchain.demo(config=config)
    export, promotion = result.export, result.promotion
    production = f"models:/{export.name}@{promotion.alias}"
    pairs: list[tuple[str, object]] = [
        ("accuracy", f"{result.accuracy:.1%} held out"),
        *export_rows(export),
        ("promoted", f"to {promotion.alias}, past the gates {', '.join(gate.gate for gate in promotion.gates)}"),
    ]
    refusal = result.refusal
    second: list[tuple[str, object]] = [("logged", f"accuracy {result.worse_accuracy:.1%}, on its own wrong labels")]
    second += [(gate.gate, gate.detail.partition("; ")[0]) for gate in refusal.failed]
    verdict = "is kept out of" if refusal.failed else "would be let into"
    commands = [
        f"coldchain pull {production} -o digits-bundle",
        f"coldchain lineage {production}",
        f"coldchain history {export.name}",
        f"mlflow ui --backend-store-uri {shlex.quote(result.tracking_uri)}",
    ]
    parts = [
        rows(f"Published {export.uri}", pairs),
        rows(f"{refusal.uri} {verdict} {refusal.alias}", second),
        rows(f"Wrote the release record {result.record}", [("audit", audit_verdict(result.audit))]),
        "\n  ".join(["Try next:", *commands]),
    ]
    shown = "\n\n".join(parts)
    return Outcome(result, shown, 0 if result.audit.ok else VerificationFailed.exit_status)


@command("coldchain init")
def init(config: Path | None) -> Outcome:
    """Create a local MLflow, store and key, unless the settings name them."""
    setup = coldchain.init(config=config)
    pairs: list[tuple[str, object]] = [
        ("MLflow", setup.tracking_uri),
        ("store", setup.store),
        ("signing key", setup.key_id[:16]),
        ("trusted keys", setup.trusted_keys),
    ]
    return Outcome(setup, rows("Coldchain is ready", pairs))
