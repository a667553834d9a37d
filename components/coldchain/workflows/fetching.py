"""Getting the bundle that a URI names for a server: from the store or, while that cannot be done, from a cache."""

import logging
import re
import shutil
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from coldchain.workflows.services import Services
from coldchain_registry.bundle import Bundle
from coldchain_registry.bundle.digests import folder_digests
from coldchain_registry.errors import Unavailable, VerificationFailed
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.aliases import find_record
from coldchain_registry.publish.exports import ExportRecord
from coldchain_registry.publish.registry import Registry
from coldchain_registry.publish.stored_bundle import fetch_bundle
from coldchain_registry.signing.keys import TrustedKeys
from coldchain_registry.signing.signatures import carried_statements, verify_bundle
from coldchain_registry.store import name_segment

log = logging.getLogger(__name__)

_DIGEST = re.compile(r"[0-9a-f]{64}")


class Fetcher:
    """`keys`, if there are any, are the only ones to accept for a bundle.

    Processes may share a cache: each runs a copy of its own, and the file `current` names only a whole folder.
    """

    def __init__(self, services: Services, uri: ModelUri, keys: TrustedKeys, cache: Path | None = None) -> None:
        self.services, self.uri, self.keys = services, uri, keys
        self.cache = cache / name_segment(str(uri).removeprefix("models:/")) if cache else None

    def resolve(self) -> tuple[Registry, ExportRecord]:
        """The export that the URI names now, and the registry to fetch it from."""
        services = self.services
        registry = Registry(services.tracking, services.store, services.trust(self.keys))
        record = find_record(registry, self.uri)
        return replace(registry, trusted=registry.trusted.only(self.keys)) if self.keys else registry, record

    def fetch(self, folder: Path) -> Bundle:
        """Download and verify the bundle. In an outage, copy and verify the cached one, if there is one."""
        try:
            return fetch_bundle(*self.resolve(), folder)
        except Unavailable as outage:
            if (cached := self._cached()) is None:
                raise
            log.warning("Starting from the cached copy of %s, which may be out of date: %s", self.uri, outage)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            return self._verified(shutil.copytree(cached, folder), cached.name)
        except OSError as error:
            raise Unavailable(f"Cannot copy {cached} from the cache: {error}") from error
        except VerificationFailed as error:
            raise VerificationFailed(str(error).replace(str(folder), str(cached))) from error

    def keep(self, bundle: Bundle) -> None:
        """Put a bundle in the cache, in the place of any other. A failure is only logged."""
        if self.cache is None or bundle.digest is None:
            return
        scratch, kept = self.cache / f".{uuid.uuid4().hex}", self.cache / bundle.digest
        try:
            if not _same_files(bundle.folder, kept):
                shutil.copytree(bundle.folder, scratch / "new")
                with suppress(FileNotFoundError):
                    kept.rename(scratch / "damaged")
                with suppress(OSError):  # another process was first
                    (scratch / "new").rename(kept)
            scratch.mkdir(exist_ok=True)
            (scratch / "current").write_text(bundle.digest, encoding="ascii")
            (scratch / "current").replace(self.cache / "current")
            for other in self.cache.iterdir():
                if _DIGEST.fullmatch(other.name) and other != kept:
                    with suppress(FileNotFoundError):
                        other.rename(scratch / other.name)
        except OSError as error:
            log.warning("Cannot write to the cache %s: %s", self.cache, error)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def is_kept(self, digest: str) -> bool:
        return self.cache is None or self._cached() == self.cache / digest

    def _cached(self) -> Path | None:
        with suppress(OSError, UnicodeError):
            if self.cache and _DIGEST.fullmatch(digest := (self.cache / "current").read_text(encoding="ascii")):
                return self.cache / digest if (self.cache / digest).is_dir() else None
        return None

    def _verified(self, folder: Path, digest: str) -> Bundle:
        statements = carried_statements(folder)
        with suppress(Unavailable):  # the store may be up, and know of a revocation
            statements += self.services.trust(self.keys).statements
        bundle = verify_bundle(folder, self.services.offline_trust(self.keys, statements))
        if (bundle.digest, bundle.manifest.name) != (digest, self.uri.name):
            raise VerificationFailed(f"{folder} is not the export of {self.uri.name} that was cached there.")
        return bundle


def _same_files(folder: Path, other: Path) -> bool:
    return other.is_dir() and folder_digests(folder) == folder_digests(other)
