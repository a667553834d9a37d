"""A loaded model that follows its alias."""

import logging
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coldchain.runtimes.arrays import Arrays
from coldchain.runtimes.model import Model
from coldchain.workflows.fetching import Fetcher
from coldchain_registry.bundle import PROBES_FILE, Bundle
from coldchain_registry.deploy.warmup import warmup_requests
from coldchain_registry.errors import OutsideDomain, UsageError, is_outage
from coldchain_registry.publish.stored_bundle import fetch_bundle, read_signed

log = logging.getLogger(__name__)

_REST_AFTER_FAILURE = 4
"""A holder that does not load is tried again after this many times as long as the try took."""


@dataclass(frozen=True)
class Loaded:
    bundle: Bundle
    model: Model


def load_fetched(fetch: Callable[[Path], Bundle], opener: Callable[[Bundle], Model]) -> Loaded:
    """Fetch into a temporary folder that lasts as long as the model."""
    with ExitStack() as stack:
        bundle = fetch(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coldchain-")), "bundle"))
        model = opener(bundle)
        model.own(stack)
    return Loaded(bundle, model)


class RefreshingModel(Model):
    """A call is answered wholly by the holder that it began with, which is freed when its last call ends.

    `manifest`, `contract`, `variant` and `digest` are those of the holder that the next call will get.
    """

    def __init__(self, first: Loaded, fetcher: Fetcher, opener: Callable[[Bundle], Model], seconds: float) -> None:
        self.error: Exception | None = None
        """Why the last look at the alias failed, if it did."""
        self._current: Loaded | None = first
        self._fetcher, self._opener, self._lock = fetcher, opener, threading.Lock()
        self._resting = ("", 0.0)
        self._show(first.model)
        stop = threading.Event()
        self._close = weakref.finalize(self, stop.set)
        name = f"coldchain refresh of {fetcher.uri}"
        threading.Thread(target=_poll, args=(weakref.ref(self), stop, seconds), name=name, daemon=True).start()

    def __call__(self, inputs: Any = None, /, **named: Any) -> Arrays:
        if (current := self._current) is None:
            raise UsageError(f"This model of {self._fetcher.uri} was closed.")
        return current.model(inputs, **named)

    def close(self) -> None:
        """Stop following. Calls that are under way finish."""
        with self._lock:
            self._close()
            self._current = None

    def _refresh(self) -> None:
        try:
            self._follow()
        except Exception as error:  # whatever it is, the old holder goes on serving
            if str(error) != str(self.error):
                log.warning("%r goes on serving, since %s cannot be followed: %s", self, self._fetcher.uri, error)
            self.error = _without_frames(error)

    def _follow(self) -> None:
        registry, record = self._fetcher.resolve()
        if record.digest == self.digest:
            if registry.trusted.revoked:  # a holder that has been disowned goes on serving, but not in silence
                read_signed(registry, record)
            self.error = None
            if (current := self._current) and not self._fetcher.is_kept(record.digest):
                self._fetcher.keep(current.bundle)
            return
        if record.digest == self._resting[0] and time.monotonic() < self._resting[1]:
            return
        started = time.monotonic()
        try:
            new = load_fetched(lambda folder: fetch_bundle(registry, record, folder), self._opener)
            _warm(new)
        except Exception as error:
            rest = 0 if is_outage(error) else (time.monotonic() - started) * _REST_AFTER_FAILURE
            self._resting = (record.digest, time.monotonic() + rest)
            raise
        self._fetcher.keep(new.bundle)
        with self._lock:
            if self._current:
                old, self._current, self.error = self._current, new, None
                self._show(new.model)
                log.info("%s is now %r, in place of %r", self._fetcher.uri, new.model, old.model)

    def _show(self, model: Model) -> None:
        self.manifest, self.contract, self.variant = model.manifest, model.contract, model.variant
        self.digest, self.passed_over = model.digest, model.passed_over


def _poll(reference: "weakref.ref[RefreshingModel]", stop: threading.Event, seconds: float) -> None:
    """It holds the model only while it works, so that one that nobody else holds is collected."""
    while not stop.wait(min(seconds, threading.TIMEOUT_MAX)) and (model := reference()):
        model._refresh()
        del model


def _warm(loaded: Loaded) -> None:
    """Runtimes plan and allocate on their first calls. A holder that fails here is not served."""
    bundle, model = loaded.bundle, loaded.model
    if (probes := bundle.folder / PROBES_FILE).exists():
        for request in warmup_requests(probes, bundle.contract, bundle.manifest.variants[model.variant]):
            with suppress(OutsideDomain):
                model(request)


def _without_frames(error: Exception) -> Exception:
    """The frames of a traceback would keep the models that they name in memory."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
