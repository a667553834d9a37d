from unittest import mock

from coldchain_registry.revocation.key_use import KeyAges
from tests.registry.revocation_scene import Scene


def test_the_age_of_keys_is_read_from_the_store_only_once(shop, monkeypatch):
    Scene(shop, monkeypatch)
    with mock.patch.object(type(shop.store), "chunks", autospec=True, side_effect=type(shop.store).chunks) as reads:
        assert not KeyAges(shop.store).is_older("unused", "unused too")
        assert (first := reads.call_count) > 0
        assert not KeyAges(shop.store).is_older("unused", "unused too")
        assert reads.call_count == first
