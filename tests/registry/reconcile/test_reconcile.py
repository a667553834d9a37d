from datetime import timedelta

from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

import coldchain
from coldchain.workflows.reconcile import Reconciler
from coldchain.workflows.services import Services
from tests.registry.shop import configure, findings, moves

FOLLOW = '[models.m.policy.aliases.production]\nfollow = "champion"\n'


def exported(**options):
    return [export.source for export in coldchain.reconcile(**options).exports]


def followed(**options):
    return [result.state for result in coldchain.reconcile(**options).promotions]


def pending():
    return [item for plan in Reconciler(Services()).plans().values() for item in plan.pending]


def test_old_versions_are_left_unless_asked_for_and_every_page_is_read(shop, monkeypatch):
    monkeypatch.setattr("coldchain_registry.mlflow.tracking.PAGE_SIZE", 2)
    uris = [shop.source() for _ in range(4)]
    configure("[models.m.policy]\nwatch = true\nbackfill = 1\n[models.m-frozen.policy]\nwatch = true")
    assert exported() == uris[3:]
    later = [shop.source() for _ in range(3)]
    assert exported() == later
    assert pending() == [] and exported() == []
    assert exported(backfill=3) == uris[1:3]
    assert shop.versions("m-frozen-frozen") == []
    assert coldchain.audit().bundles == 6


def test_following_acts_once_for_each_move_and_never_undoes_a_person(shop):
    configure(FOLLOW)
    shop.source(alias="champion")
    assert followed() == ["promoted"]
    shop.source(alias="champion")
    assert followed() == ["promoted"]
    coldchain.rollback("m-frozen", "production")
    configure("[models.m]\noptimize = false\n" + FOLLOW)
    assert followed(retry=True) == [] and shop.aliases() == {"production": 1}

    shop.source(alias="champion")
    shop.promoted()  # by hand, after the alias moved and before the next pass
    assert followed() == [] and pending() == []
    shop.client.set_registered_model_alias("m", "champion", "1")
    assert followed() == ["promoted"]
    assert coldchain.history("m-frozen").aliases["production"].holder.source == "models:/m/1"


def test_a_step_planned_before_a_newer_promotion_is_dropped(shop):
    configure(FOLLOW)
    coldchain.export(shop.source(alias="champion"))
    reconciler = Reconciler(Services())
    (step,) = reconciler.plan("m").steps
    shop.promoted()
    assert reconciler.take(step, "slow").state == "superseded"
    assert moves() == [("promote", "production", 2)]


def test_one_alias_opens_the_way_for_the_next(shop):
    configure(FOLLOW + 'requires_alias = "staging"\n[models.m.policy.aliases.staging]\nfollow = "champion"')
    shop.source(alias="champion")
    assert followed() == ["promoted", "promoted"]
    assert moves() == [("promote", "staging", 1), ("promote", "production", 1)]


def test_a_failed_gate_is_not_pending_until_something_changes(shop, cli):
    configure(FOLLOW + "metrics.accuracy.min = 0.9")
    shop.source(alias="champion", metrics={"accuracy": 0.8})
    status, output, _ = cli("reconcile")
    assert status == 4 and "accuracy is 0.8" in output
    assert "accuracy is 0.8" in shop.client.get_model_version("m", "1").tags["coldchain.follow.production"]
    assert pending() == [] and cli("reconcile")[0] == 0
    assert followed(retry=True) == ["refused"]
    configure(FOLLOW + "metrics.accuracy.min = 0.7")
    assert followed() == ["promoted"]


def test_an_approval_waits_without_being_pending(shop):
    configure(FOLLOW + "approval = true")
    shop.source(alias="champion")
    assert followed() == ["awaiting"]
    assert pending() == [] and shop.aliases() == {}
    assert [item.state for item in coldchain.reconcile().waiting] == ["awaiting"]
    coldchain.promote("m-frozen", 1, "production", approved_by="approver")
    assert coldchain.reconcile().waiting == [] and pending() == []


def test_one_bad_model_does_not_stop_the_others(shop, cli):
    configure("".join(f"[models.{name}.policy]\nwatch = true\n" for name in ("bad", "unborn", "large", "good")))
    shop.source("bad", error="Refused"), shop.source("large", error="OutOfResources"), shop.source("good")
    status, output, _ = cli("reconcile")
    assert status == 5 and "models:/good/1 as models:/good-frozen/1" in output
    assert shop.client.get_model_version("bad", "1").tags["coldchain.problem"] == "models:/bad/1 is broken."
    assert pending() == []
    assert [(item.subject, item.state) for item in coldchain.reconcile().waiting] == [
        ("models:/bad/1", "refused"),
        ("unborn", "absent"),
        ("models:/large/1", "failing"),
    ]
    assert len(coldchain.reconcile(retry=True).failures) == 2
    configure("[models.bad]\noptimize = false\npolicy.watch = true")
    assert pending() == ["models:/bad/1"]


def test_a_mistyped_model_or_alias_is_pointed_out(shop, cli):
    shop.source("digits", alias="champion")
    configure('[models.digit.policy]\nwatch = true\n[models.digits.policy.aliases.production]\nfollow = "Champion"')
    status, output, _ = cli("reconcile")
    assert status == 0 and "Did you mean 'digits'" in output and "Did you mean 'champion'" in output


def test_lack_of_memory_is_tried_again_later_and_a_refusal_is_not(shop, monkeypatch):
    monkeypatch.setattr("coldchain_registry.reconcile.status_tags.FIRST_WAIT", timedelta(0))
    configure("[models.m.policy]\nwatch = true")
    shop.source(error="CheckFailed"), shop.source(error="OutOfResources")
    assert len(coldchain.reconcile().failures) == 2
    assert pending() == ["models:/m/2"]


def test_a_recreated_model_is_another_source(shop):
    configure("[models.m.policy]\nwatch = true\n" + FOLLOW)
    shop.source(alias="champion")
    assert followed() == ["promoted"]
    files = shop.client.get_model_version("m", "1")
    shop.client.delete_registered_model("m")
    shop.client.create_registered_model("m")
    shop.client.create_model_version("m", files.source, files.run_id, tags=files.tags)
    shop.client.set_registered_model_alias("m", "champion", "1")
    assert followed() == ["promoted"] and shop.aliases() == {"production": 2}


def test_mlflow_is_repaired_from_the_log(shop):
    shop.promoted(), shop.promoted()
    canonical = shop.client.get_model_version("m-frozen", "2")
    shop.client.create_model_version("m-frozen", canonical.source, canonical.run_id, tags=canonical.tags)
    shop.client.set_registered_model_alias("m-frozen", "production", "1")
    shop.client.set_registered_model_alias("m-frozen", "canary", "1")
    assert len(coldchain.reconcile().repairs) == 3
    assert (shop.versions(), shop.aliases()) == ([1, 2], {"production": 2})

    shop.client.delete_registered_model("m-frozen")
    coldchain.reconcile()
    assert coldchain.pull("models:/m-frozen@production", "bundle").manifest.source.version == 2
    assert findings() == []


def test_an_audit_loads_a_model_with_all_its_versions_no_more_often_as_they_grow(shop, monkeypatch):
    loads, load = [], SqlAlchemyStore.get_registered_model
    monkeypatch.setattr(SqlAlchemyStore, "get_registered_model", lambda *given: loads.append(1) or load(*given))

    def loads_after_an_export():
        shop.export()
        loads.clear()
        assert coldchain.audit().ok
        return len(loads)

    assert 0 < loads_after_an_export() == loads_after_an_export()
