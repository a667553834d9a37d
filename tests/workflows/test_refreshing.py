import gc
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import mlflow
import numpy as np
import pytest

import coldchain
from coldchain_registry.mlflow.tracking import Tracking

PRODUCTION, ROWS = "models:/m-frozen@production", np.zeros((1, 4), "float32")


@pytest.fixture
def opened(shop, monkeypatch):
    """The source versions that are open. Each answers with its number, and fails if it is closed under a call."""
    versions = []

    @contextmanager
    def runtime(file, contract, options):
        number = coldchain.verify(file.parents[1]).manifest.source.version

        def run(feed):
            time.sleep(0.002)
            assert file.exists() and number in versions
            return {"y": feed["x"] + number}

        versions.append(number)
        yield run
        versions.remove(number)

    monkeypatch.setattr("coldchain.runtimes.graphdef.open_graphdef", runtime)
    return versions


@contextmanager
def mlflow_down():
    def refuse(*_):
        raise coldchain.Unavailable("MLflow is unreachable.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracking, "model", refuse)
        yield


def answer(model):
    return int(model(ROWS)["y"][0, 0])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_threads_are_answered_through_a_promotion_and_a_rollback(shop, opened):
    shop.promoted()
    stop = threading.Event()

    def call():
        seen = [answer(model)]
        while not stop.is_set():
            seen += {answer(model)} - {seen[-1]}
        return seen + list({answer(model)} - {seen[-1]})

    with coldchain.load(PRODUCTION, refresh=0.1) as model, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            second = shop.promoted()
            wait_until(lambda: opened == [2] and model.digest == second.digest)
            assert model.manifest.source.version == answer(model) == 2
            coldchain.rollback("m-frozen", "production")
            wait_until(lambda: opened == [1])
        finally:
            stop.set()
        assert [caller.result() for caller in callers] == [[1, 2, 1]] * 4
    wait_until(lambda: opened == [])
    with pytest.raises(coldchain.UsageError, match="closed"):
        answer(model)


def test_the_old_holder_serves_through_an_outage_and_a_holder_that_does_not_verify(shop, opened):
    shop.promoted()
    second = shop.export()
    content = shop.store.read(key := f"bundles/{second.digest}/graphdef/model.pb")
    with coldchain.load(PRODUCTION, refresh=0.05) as model:
        with mlflow_down():
            wait_until(lambda: isinstance(model.error, coldchain.Unavailable))
            assert answer(model) == 1
        with pytest.MonkeyPatch.context() as patch:  # so that the model cannot see it before it is changed
            patch.setattr(model._fetcher, "resolve", lambda: 1 / 0)
            wait_until(lambda: isinstance(model.error, ZeroDivisionError))
            coldchain.promote(second.name, second.version, "production")
            shop.overwrite(key, b"other")
        wait_until(lambda: "was changed" in str(model.error))
        assert answer(model) == 1 and opened == [1]
        shop.overwrite(key, content)
        wait_until(lambda: answer(model) == 2 and model.error is None)


def test_a_cache_starts_it_while_mlflow_is_down_and_is_verified(shop, opened):
    shop.promoted()
    with mlflow_down(), pytest.raises(coldchain.Unavailable):
        coldchain.load(PRODUCTION, cache="cache")
    assert answer(coldchain.load(PRODUCTION, cache="cache")) == 1
    second = shop.promoted()
    with mlflow_down():
        model = coldchain.load(PRODUCTION, refresh=0.05, cache="cache")
        assert answer(model) == 1
    wait_until(lambda: answer(model) == 2)
    model.close()
    (kept,) = Path("cache").glob("*/*/graphdef/model.pb")
    assert kept.parents[1].name == second.digest
    kept.write_bytes(b"other")
    with mlflow_down(), pytest.raises(coldchain.VerificationFailed, match=r"(?s)cache.*model\.pb was changed"):
        coldchain.load(PRODUCTION, cache="cache")
    coldchain.load(PRODUCTION, cache="cache")
    with mlflow_down():
        assert answer(coldchain.load(PRODUCTION, cache="cache")) == 2
    shutil.rmtree(kept.parents[1])
    coldchain.pull(shop.export("other").uri, kept.parents[1])
    with mlflow_down(), pytest.raises(coldchain.VerificationFailed, match="is not the export of m-frozen"):
        coldchain.load(PRODUCTION, cache="cache")


def test_the_mlflow_loader_follows_an_alias_until_it_is_dropped(shop, opened):
    shop.promoted()
    with pytest.raises(ValueError, match="COLDCHAIN_FOLLOW"):
        mlflow.pyfunc.load_model(coldchain.pull(PRODUCTION, "bundle").folder.name, model_config={"refresh": 1})
    served = mlflow.pyfunc.load_model("bundle", model_config={"follow": "production", "refresh": 0.05})
    assert served.predict(ROWS)["y"][0, 0] == 1
    shop.promoted()
    wait_until(lambda model=served: model.predict(ROWS)["y"][0, 0] == 2)
    del served
    gc.collect()
    wait_until(lambda: not opened and not any("coldchain refresh" in item.name for item in threading.enumerate()))


@pytest.mark.parametrize(
    ("model", "refresh"), [(PRODUCTION, 0), (PRODUCTION, "5"), (PRODUCTION, float("nan")), ("models:/m/1", 1), (".", 1)]
)
def test_what_cannot_be_refreshed_is_refused(model, refresh):
    with pytest.raises(coldchain.UsageError, match="refresh"):
        coldchain.load(model, refresh=refresh)
