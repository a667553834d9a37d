"""Checking model.pb with oneDNN on, whatever this process has set. With it, TensorFlow rewrites far more of a graph."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from coldchain.compiler.checks.compare.judge import Judgement
from coldchain.compiler.checks.compare.variants import check_variant
from coldchain.compiler.graph.tf_private import onednn_is_on
from coldchain.config.job import Machine
from coldchain.isolation import Child
from coldchain_registry.bundle import Variant


def check_graphdef(bundle: Path, variant: Variant, reference: Path, machine: Machine) -> Judgement:
    """Check in this process, and once more in a child if oneDNN is off here. TensorFlow for macOS has none."""
    check = check_variant(bundle, "graphdef", variant, reference, machine)
    if check.verdict == "fail" or onednn_is_on() or sys.platform == "darwin":
        return check
    files = str(bundle.absolute()), str(reference.absolute())
    arguments = (*files, variant.model_dump(mode="json"), machine.model_dump(mode="json"))
    with closing(Child({"TF_ENABLE_ONEDNN_OPTS": "1"}, without=("keras",))) as child:
        fields = child.call(_check, *arguments, what="TensorFlow with oneDNN", seconds=machine.time_limit_seconds / 2)
    return Judgement(**fields) if fields["verdict"] == "fail" else check


def _check(bundle: str, reference: str, variant: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    arguments = (Variant(**variant), Path(reference), Machine(**settings))
    return check_variant(Path(bundle), "graphdef", *arguments).model_dump()
