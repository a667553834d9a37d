"""What each target needs installed, found without importing any of it."""

import shutil
from importlib import metadata

from coldchain_registry.bundle.manifest import RUNTIMES

TFJS_VERSION = "4.22.0"
_CONVERTERS = {"onnx": ("tf2onnx", "onnx")}


def installed_versions(target: str) -> dict[str, str]:
    if target == "tfjs":
        return {"tfjs": TFJS_VERSION} if shutil.which("node") else {}
    names = (RUNTIMES[target], *_CONVERTERS.get(target, ()))
    return {name: version for name in names if (version := _version(name))}


def missing(target: str, *, to_write: bool = True) -> str | None:
    """None if the target can be used here, or else a sentence that says what to install."""
    if target == "tfjs":
        if shutil.which("node"):
            return None
        return (
            "The tfjs target is checked in TF.js, which needs Node.js 18 or later, and there is no node on the PATH. "
            "Get it from nodejs.org, or with: apt install nodejs npm"
        )
    names = (RUNTIMES[target], *(_CONVERTERS.get(target, ()) if to_write else ()))
    if absent := [name for name in names if not _version(name)]:
        return f"The {target} target needs {', '.join(absent)}. Install with: pip install 'coldchain[{target}]'"
    return None


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
