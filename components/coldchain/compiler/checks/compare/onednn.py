"""Checking a frozen graph with oneDNN on, whatever this process has set. With it, TensorFlow rewrites far more."""

import sys
from contextlib import closing
from pathlib import Path

from coldchain.compiler.checks.compare.judge import Judgement
from coldchain.compiler.checks.compare.variants import check_variant
from coldchain.compiler.graph.tf_private import onednn_is_on
from coldchain.config.job import Machine
from coldchain.isolation import Child
from coldchain_registry.bundle import Variant


def check_in_tensorflow(bundle: Path, variant: Variant, reference: Path, machine: Machine) -> Judgement:
    """Check in this process, and once more in a child if oneDNN is off here. TensorFlow for macOS has none."""
    arguments = (bundle, variant.target, variant, reference, machine)
    check = check_variant(*arguments)
    if check.verdict == "fail" or onednn_is_on() or sys.platform == "darwin":
        return check
    seconds = machine.time_limit_seconds / 2
    with closing(Child({"TF_ENABLE_ONEDNN_OPTS": "1"}, without=("keras",))) as child:
        again: Judgement = child.call(check_variant, *arguments, what="TensorFlow with oneDNN", seconds=seconds)
    return again if again.verdict == "fail" else check
