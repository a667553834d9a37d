"""Kills, lost answers and races. tests/integration runs these again on PostgreSQL, an MLflow server and SeaweedFS."""

import os
from contextlib import suppress
from itertools import count

import coldchain
from coldchain_registry.promotion.log import read_log
from tests.registry.faults import at_write, killed_at, race
from tests.registry.shop import findings, moves


def lose_the_answer(write):
    with suppress(Exception):
        write()
    raise coldchain.Unavailable("The connection was reset.")


def test_an_export_killed_at_every_write(shop):
    for write in count(1):
        name = f"killed{write}"
        uri = shop.source(name)
        if not killed_at(write, "export", uri):
            break
        for number in shop.versions(f"{name}-frozen"):  # whatever is visible is whole
            coldchain.pull(f"models:/{name}-frozen/{number}", "bundle")
        assert coldchain.export(uri).version == 1
        assert shop.versions(f"{name}-frozen") == [1]
        assert findings(f"{name}-frozen") == []
    assert write > 18


def test_a_promotion_and_a_rollback_killed_at_every_write(shop):
    shop.promoted("p")
    shop.promoted("p")
    shop.export("p")
    for write in count(1):
        before = moves("p-frozen")
        killed = killed_at(write, "promote", "p-frozen", 3, "production")
        assert findings("p-frozen") == []
        coldchain.promote("p-frozen", 3, "production")
        assert shop.aliases("p-frozen") == {"production": 3}
        if killed_at(write, "rollback", "p-frozen", "production"):
            assert findings("p-frozen") == []
            coldchain.rollback("p-frozen", "production")
        assert shop.aliases("p-frozen") == {"production": 2}
        assert moves("p-frozen") == [*before, ("promote", "production", 3), ("rollback", "production", 2)]
        if not killed:
            break
    on_a_server = os.environ.get("MLFLOW_TRACKING_URI", "").startswith(
        "http"
    )  # where the login's rights are tried first
    assert write == 4 + on_a_server  # the entry, the alias and the log's head


def test_an_answer_lost_after_every_write(shop):
    lost = set()
    for write in count(1):
        name = f"lost{write}"
        uri = shop.source(name)
        with at_write(write, lose_the_answer) as struck, suppress(coldchain.Unavailable):
            coldchain.promote(f"{name}-frozen", coldchain.export(uri).version, "production")
        if not struck:
            break
        lost.update(struck)
        coldchain.promote(f"{name}-frozen", coldchain.export(uri).version, "production")
        assert (shop.versions(f"{name}-frozen"), shop.aliases(f"{name}-frozen")) == ([1], {"production": 1})
        assert moves(f"{name}-frozen") == [("promote", "production", 1)]
    assert {"create", "create_model_version", "set_registered_model_alias"} <= lost


def test_a_resent_registration_leaves_no_duplicate(shop, monkeypatch):
    uri, create = shop.source("resent"), type(shop.client).create_model_version
    monkeypatch.setattr(type(shop.client), "create_model_version", lambda *a, **k: [create(*a, **k), create(*a, **k)])
    assert coldchain.export(uri).version == 1
    assert shop.versions("resent-frozen") == [1]


def test_eight_racing_exports(shop):
    assert race([("export", shop.source("raced"))] * 8) == [0] * 8
    assert len(shop.versions("raced-frozen")) == 1
    audit = coldchain.audit("raced-frozen")
    assert (audit.bundles, audit.findings) == (1, [])


def test_racing_promotions(shop):
    numbers = [shop.export("contested").version for _ in range(4)]
    assert race([("promote", "contested-frozen", number, "production") for number in numbers]) == [0] * 4
    log = read_log(shop.store, shop.services.trusted, "contested-frozen")
    assert sorted(entry.holder.version for entry in log.entries) == numbers
    assert [entry.previous_holder for entry in log.entries] == [None, *(entry.holder for entry in log.entries[:-1])]
    assert shop.aliases("contested-frozen") == {"production": log.entries[-1].holder.version}
    assert findings("contested-frozen") == []
