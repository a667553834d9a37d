import os

import pytest

import coldchain
from coldchain.workflows import handover
from tests.registry.shop import findings


def keys(shop):
    return {
        item.key for prefix in ("bundles", "exports", "log", "sources", "staging") for item in shop.store.list(prefix)
    }


@pytest.mark.parametrize("kind", ["shop", "s3_shop"])
def test_leftovers_go_only_when_asked_and_old(kind, request):
    shop = request.getfixturevalue(kind)
    shop.promoted()
    published = keys(shop)
    handover.pull(shop.services, shop.source())
    shop.store.claim(f"bundles/{'0' * 64}/graphdef/model.pb", b"half")
    everything = keys(shop)
    audit = coldchain.audit()
    assert audit.ok and [note.kind for note in audit.notes] == ["leftover"] * 2

    assert len(coldchain.gc(grace_hours=0).leftovers) == 3
    assert len(coldchain.gc(delete=True).recent) == 3
    assert keys(shop) == everything
    coldchain.gc(delete=True, grace_hours=0)
    assert keys(shop) == published and findings() == []


def test_an_old_source_stays_while_an_attempt_needs_it(shop):
    ticket = handover.pull(shop.services, shop.source())
    for item in shop.store.list("sources"):
        os.utime(shop.store.url(item.key), (0, 0))
    assert coldchain.gc(delete=True).leftovers == []
    assert handover.publish(shop.services, handover.build(shop.services, ticket, "freeze")).version == 1


def test_damage_does_not_make_a_published_bundle_garbage(shop):
    lost, damaged = shop.export(), shop.export()
    shop.store.delete(f"exports/{lost.key}")
    assert coldchain.gc(delete=True, grace_hours=0).leftovers == []
    shop.overwrite(f"exports/{damaged.key}", b"{")
    with pytest.raises(coldchain.VerificationFailed, match="Nothing was removed"):
        coldchain.gc(delete=True, grace_hours=0)
