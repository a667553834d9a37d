"""Following a source's stage, and mirroring an alias to a stage."""

import pytest

import coldchain
from tests.registry.shop import configure, findings, moves

MIRRORS = '[models.m.policy.aliases]\nproduction.stage = "production"\nstaging.stage = "Staging"'


def stages(shop):
    return [version.stage for version in shop.services.tracking.versions("m-frozen")]


def test_an_alias_follows_a_stage_once_for_each_move(shop):
    configure('[models.m.policy.aliases.production]\nfollow_stage = "Production"')
    shop.source(), shop.source(), shop.source()
    assert [item.subject for item in coldchain.reconcile().waiting] == ["models:/m/Production"]
    for number in (1, 2):
        shop.client.transition_model_version_stage("m", number, "Production")
        coldchain.reconcile()
    assert coldchain.history("m-frozen").entries[-1].reason == "models:/m/Production moved to version 2"
    coldchain.rollback("m-frozen", "production")
    assert coldchain.reconcile().promotions == []
    shop.client.transition_model_version_stage("m", 3, "Production", archive_existing_versions=True)
    coldchain.reconcile()
    assert [version for _, _, version in moves()] == [1, 2, 1, 3]


def test_stages_mirror_the_log_even_for_those_without_the_recipes(shop):
    shop.promoted(), shop.export()
    configure(MIRRORS)
    assert coldchain.reconcile().repairs == ["Moved models:/m-frozen/1 to the stage Production"]
    coldchain.promote("m-frozen", 2, "staging")
    assert stages(shop) == ["Production", "Staging"]
    coldchain.promote("m-frozen", 2, "production")
    assert stages(shop) == ["Archived", "Production"]
    configure("")
    coldchain.rollback("m-frozen", "production")
    assert (stages(shop), findings()) == (["Production", "Staging"], [])

    shop.client.transition_model_version_stage("m-frozen", 2, "Production")
    assert findings() == [
        "alias: models:/m-frozen/2: was moved by hand: "
        "MLflow shows it in the stage Production, and the log puts it in Staging"
    ]
    with pytest.raises(coldchain.UsageError, match="Use models:/m-frozen@production"):
        coldchain.pull("models:/m-frozen/Production", "bundle")
    coldchain.reconcile()
    assert (stages(shop), findings()) == (["Production", "Staging"], [])

    configure("[models.m.policy.aliases]\nproduction = {}\nstaging = {}")
    coldchain.reconcile()
    coldchain.promote("m-frozen", 2, "production")
    assert (stages(shop), findings()) == (["Production", "Staging"], [])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ('a = { follow = "x", follow_stage = "Staging" }', "not both"),
        ('a.stage = "Staging"\nb.stage = "staging"', "only one of a and b"),
        ('a.stage = "Archived"', "'Staging' or 'Production'"),
    ],
)
def test_a_policy_that_cannot_be_kept_is_an_error(policy, message):
    configure(f"[models.m.policy.aliases]\n{policy}")
    with pytest.raises(coldchain.UsageError, match=message):
        coldchain.reconcile()
