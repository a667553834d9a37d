"""Which of the instructions that a lower precision may need this processor has."""

import os
from collections.abc import Iterable
from pathlib import Path

_CPU_FLAGS = {"bfloat16": {"avx512_bf16", "amx_bf16"}, "vnni": {"avx512_vnni", "avx_vnni"}}
_LEFT_BY_CAP = {
    **dict.fromkeys(("SSE41", "AVX", "AVX2", "AVX512_CORE"), ()),
    **dict.fromkeys(("AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE_VNNI"), ("vnni",)),
}
"""The values of ONEDNN_MAX_CPU_ISA that keep a runtime from some of them."""


def instructions_here() -> set[str]:
    """Only Linux on x86 tells them. Without VNNI, sums of products of 8 bits overflow, and give wrong answers."""
    listing = Path("/proc/cpuinfo")
    flags = set(listing.read_text(encoding="utf-8").split()) if listing.exists() else set()
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    return {name for name in _LEFT_BY_CAP.get(cap.upper(), tuple(_CPU_FLAGS)) if flags & _CPU_FLAGS[name]}


def lacking_instructions(needed: Iterable[str]) -> str | None:
    """None if this processor has all that are `needed`, or else a sentence that names the others."""
    lacking = sorted(wanted - instructions_here()) if (wanted := set(needed)) else []
    return f"It needs a processor with {' and '.join(lacking)} instructions, unlike this one." if lacking else None
