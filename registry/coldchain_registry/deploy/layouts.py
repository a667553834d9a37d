"""What a server is given of an export: the files of one version, and those beside the versions."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from coldchain_registry.bundle import PROBES_FILE
from coldchain_registry.bundle.digests import FileDigests, file_digest
from coldchain_registry.deploy import tfserving, triton
from coldchain_registry.deploy.destination import SERVED_VARIANTS, LayoutName
from coldchain_registry.deploy.warmup import warmup_requests
from coldchain_registry.publish.stored_bundle import StoredBundle
from coldchain_registry.store import Store


@dataclass(frozen=True)
class Release:
    folder: Path
    files: FileDigests
    """The version's files in `folder`, in the order in which to write them."""
    shared: dict[str, bytes]
    """Likewise in order."""

    @property
    def shared_files(self) -> FileDigests:
        return {name: hashlib.sha256(content).hexdigest() for name, content in self.shared.items()}


def obstacle(bundle: StoredBundle, layout: LayoutName) -> str | None:
    """Why an export cannot be served in a layout, or None."""
    name, manifest = SERVED_VARIANTS[layout], bundle.manifest
    if (variant := manifest.variants.get(name)) is None:
        advice = f"It was left out: {manifest.skipped[name]}" if name in manifest.skipped else ""
        advice = advice or f"Export it with --target {name}, or add that to the recipe's targets"
        return f"the {layout} layout serves the {name} variant, which this export lacks. {advice.rstrip('.')}"
    if variant.front:
        return f"its {name} variant is split, and the {layout} layout cannot run the front. Use the tfserving layout"
    return "; ".join(triton.obstacles(bundle.contract, variant)) or None if layout == "triton" else None


def signed_model(bundle: StoredBundle, layout: LayoutName) -> FileDigests:
    """The model's files as a version's folder has them, with their signed digests. Empty if the export lacks them."""
    if (variant := bundle.manifest.variants.get(SERVED_VARIANTS[layout])) is None:
        return {}
    folder, files = f"{PurePosixPath(variant.file).parent}/", bundle.record.files
    weights = [name for name in files if name.startswith(folder) and name != variant.file]
    return {name.removeprefix(folder): files[name] for name in [*weights, variant.file]}


def caveat(bundle: StoredBundle, layout: LayoutName) -> str | None:
    """A server declines no input, as `coldchain.load` does, so its callers must know the variant's domain."""
    variant = bundle.manifest.variants[SERVED_VARIANTS[layout]]
    if not (variant.domain and (clauses := variant.domain.describe())):
        return None
    added = f' Its output "{variant.domain.output}" is 0 if the conditions inside it hold.' * bool(
        variant.domain.output
    )
    return (
        f"The {variant.target} variant is sure to give the source's answer only if {'; '.join(clauses)}. "
        f"The server does not refuse other requests.{added}"
    )


def lay_out(store: Store, bundle: StoredBundle, layout: LayoutName, folder: Path) -> Release:
    """Download the model into `folder`, checking its digest, and write what goes with it."""
    record, variant = bundle.record, bundle.manifest.variants[SERVED_VARIANTS[layout]]
    files, requests = signed_model(bundle, layout), []
    store.download(f"{record.prefix}/{PurePosixPath(variant.file).parent}", folder, files)
    if PROBES_FILE in record.files:
        store.download_file(f"{record.prefix}/{PROBES_FILE}", folder, PROBES_FILE, record.files[PROBES_FILE])
        requests = warmup_requests(folder / PROBES_FILE, bundle.contract, variant)
    if layout == "triton":
        return Release(folder, files, triton.shared_files(record.name, bundle.contract, variant, requests))
    if content := tfserving.warmup_file(record.name, bundle.contract, requests):
        (warmup := folder / tfserving.WARMUP_FILE).parent.mkdir()
        warmup.write_bytes(content)
        files[tfserving.WARMUP_FILE] = file_digest(warmup)
    return Release(folder, files, {})
