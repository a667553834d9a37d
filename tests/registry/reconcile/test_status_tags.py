import json

import coldchain
from coldchain_registry.reconcile.status_tags import STATE_TAG, export_status, follow_status
from tests.registry.shop import configure


def test_a_failure_is_noted_in_words_and_the_json_of_earlier_releases_is_read(shop):
    configure("[models.m.policy]\nwatch = true\nbackfill = 1")
    shop.source(error="OutOfResources")
    coldchain.reconcile()
    (version,) = shop.services.tracking.versions("m")
    status = export_status(version)
    assert version.tags[STATE_TAG].startswith(f"failing; tries: 1; not before: {status.not_before:%Y-%m-%dT%H:%M}")
    old = {"version": status.version, "recipe": status.recipe, "state": "failing", "tries": 1}
    old = json.dumps(old | {"not_before": status.not_before.isoformat()})
    for text, read in {old: status, "edited by hand": None, "failing; a: 1; a.b: 2": None, "{": None}.items():
        shop.client.set_model_version_tag("m", "1", STATE_TAG, text)
        assert export_status(shop.services.tracking.versions("m")[0]) == read


def test_a_followed_alias_is_noted_in_words(shop):
    configure('[models.m.policy.aliases.production]\nfollow = "champion"\napproval = true\n')
    shop.source(alias="champion")
    coldchain.reconcile()
    model = shop.services.tracking.model("m")
    text = model.tags["coldchain.follow.production"]
    assert text.startswith("awaiting; source.number: 1; ")
    status = follow_status(model, "production", after=text.partition("after: ")[2].partition(";")[0])
    shop.client.set_registered_model_tag("m", "coldchain.follow.production", status.model_dump_json())
    assert follow_status(shop.services.tracking.model("m"), "production", status.after) == status
