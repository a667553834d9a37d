"""Recipe keys that say what to check on, and how strictly."""

from pathlib import Path

from coldchain_registry.options import Options


class CheckOptions(Options):
    samples: Path | None = None
