"""`load`: a verified bundle as a function from named arrays to named arrays."""

import math
from functools import partial
from pathlib import Path

from coldchain.api.verify import verify
from coldchain.config.settings import Config
from coldchain.runtimes.model import Model as Model
from coldchain.runtimes.model import open_model
from coldchain.workflows.fetching import Fetcher
from coldchain.workflows.refreshing import RefreshingModel, load_fetched
from coldchain.workflows.services import Services
from coldchain_registry.errors import UsageError
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.signing.keys import read_public_keys


def load(
    model: str | Path,
    variant: str | None = None,
    *,
    approximate: bool = False,
    threads: int = 0,
    key: str | Path | None = None,
    allow_unsigned: bool = False,
    refresh: float | None = None,
    cache: str | Path | None = None,
    config: Config = None,
) -> Model:
    """Verify and load an export, such as `models:/digits-frozen@production`, or a bundle's folder.

    Without `variant`, it is the fastest full-precision one whose runtime is installed, and a call outside that
    one's domain goes to the next. A variant that is named raises `UsageError` for such a call. Only graphdef and
    savedmodel import TensorFlow. Zero `threads` leaves the number to the runtime. `key` and `allow_unsigned` are those
    of `verify`. With `key`, the log's entries must be signed by that key or by a trusted one.

    With `approximate`, it is the fastest variant within the accuracy budget, provided that this processor has its
    instructions and that it gives its stored outputs here. `passed_over` and a warning say why a faster one was not.

    With `refresh`, the alias is read again every so many seconds. A new holder is verified and warmed in the
    background, and then answers the next call. Until then, whatever fails, the old one does. `cache` is a folder that
    keeps the export last loaded, to start from while MLflow or the store is down.
    Raises `VerificationFailed` unless a trusted key signed exactly these files.
    """
    services = Services(config)
    machine = services.settings.machine()
    opener = partial(open_model, variant=variant, machine=machine, threads=threads, approximate=approximate)
    uri = ModelUri.parse(str(model)) if str(model).startswith("models:") else None
    if refresh is not None:
        if not (isinstance(refresh, int | float) and 0 < refresh < math.inf):
            raise UsageError(f"refresh is a number of seconds above zero, not {refresh!r}.")
        if uri is None or uri.version is not None:
            raise UsageError(f"{model} never changes, so it cannot be refreshed. Load models:/NAME@ALIAS.")
    if uri is None:
        return opener(
            verify(Path(model).expanduser(), key=key, allow_unsigned=allow_unsigned, config=services.settings)
        )
    keys = read_public_keys([Path(key)] if key else [])
    fetcher = Fetcher(services, uri, keys, Path(cache).expanduser().absolute() if cache else None)
    first = load_fetched(fetcher.fetch, opener)
    fetcher.keep(first.bundle)
    return first.model if refresh is None else RefreshingModel(first, fetcher, opener, refresh)
