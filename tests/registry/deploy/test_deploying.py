import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import coldchain
from coldchain.workflows.polling import pending_work
from coldchain_registry.deploy import places
from coldchain_registry.deploy.records import Ledger, deployments
from coldchain_registry.store.s3 import S3Store
from tests.registry.serving import SERVABLE, Served
from tests.registry.shop import configure, findings, moves


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def served(request, tmp_path):
    if request.param == "folder":
        return Served(request.getfixturevalue("shop"), str(tmp_path / "serving"))
    shop = request.getfixturevalue("s3_shop")
    return Served(shop, f"s3://{shop.store.bucket}/serving")


@pytest.fixture
def folder(shop, tmp_path):
    return Served(shop, str(tmp_path / "serving"))


def test_the_highest_number_follows_the_alias_and_old_ones_are_pruned(served):
    served.manage(keep=2)
    first, second = served.shop.promoted(**SERVABLE), served.shop.promoted(**SERVABLE)
    assert served.numbers() == [1, 2] and served.serves(second)
    (again,) = coldchain.promote("m-frozen", 2, "production").deployments
    assert (again.outcome, again.number) == ("unchanged", 2)
    (back,) = coldchain.rollback("m-frozen", "production", by="ops").deployments
    assert (back.outcome, back.version, back.number, back.pruned) == ("deployed", 1, 3, [1])
    assert served.numbers() == [2, 3] and served.serves(first) and findings() == []
    recorded = deployments(served.shop.store, "m-frozen")
    assert [(item.number, item.version, item.entry) for item in recorded] == [(1, 1, 1), (2, 2, 2), (3, 1, 3)]
    assert recorded[-1].by == "ops"


def test_the_audit_finds_what_is_changed_stale_or_foreign_and_reconcile_serves_the_holder_again(served):
    served.manage()
    first, second = served.shop.promoted(**SERVABLE), served.shop.promoted(**SERVABLE)
    for harm, words, number in [
        (lambda: served.plant("config.pbtxt"), "config.pbtxt was changed", 2),
        (lambda: served.plant("2/model.onnx"), "model.onnx was changed", 3),
        (lambda: served.plant("3/extra"), "extra was added", 4),
        (lambda: served.remove(4), "stale: it serves version 1, and the log says that production is version 2", 5),
        (lambda: served.deploy(first), "stale: it serves version 1", 7),
    ]:
        harm()
        (finding,) = findings()
        assert words in finding
        assert coldchain.reconcile().status == 0
        assert served.numbers()[-1] == number and served.serves(second) and findings() == []
    served.plant("1700000000/model.onnx")
    assert "foreign" in findings()[0]
    (mended,) = coldchain.reconcile().deployments
    assert mended.number == 1700000001 and served.serves(second) and "did not write: 1700000000" in mended.warnings[0]
    assert 1700000000 in served.numbers() and "It is not served" in findings()[0]


def test_a_forged_record_does_not_hide_a_changed_model(folder):
    folder.deploy(folder.shop.export(**SERVABLE))
    folder.plant("1/model.onnx")
    (key,) = [item.key for item in folder.shop.store.list("deployments") if item.key.endswith(".json")]
    record = json.loads(folder.shop.store.read(key))
    record["files"]["model.onnx"] = folder.files.digest("m-frozen/1/model.onnx")
    folder.shop.overwrite(key, json.dumps(record).encode())
    assert "model.onnx was changed" in findings()[0]


def test_a_destination_that_is_down_is_reported_and_caught_up(folder, cli, home, monkeypatch):
    monkeypatch.setenv("COLDCHAIN_HOME", str(home))
    folder.manage()
    first, second, _ = [folder.shop.promoted(**SERVABLE) for _ in range(3)]
    Path("serving").rename("away")
    Path("serving").touch()
    for _ in range(2):  # the second try must not go back another step
        status, output, error = cli("rollback", "m-frozen", "--alias", "production")
        assert status == 5 and "Not deployed" in output and f"Cannot deploy m-frozen to {folder.to}" in error
        assert moves()[3:] == [("rollback", "production", 2)] and folder.shop.aliases() == {"production": 2}
    assert "could not be audited" in findings()[0] and coldchain.reconcile().status == 5
    assert pending_work(None) == [f"deploy version 2 of m-frozen to {folder.to}"]
    Path("serving").unlink()
    Path("away").rename("serving")
    assert "is stale" in findings()[0]
    assert f"version 2 of m-frozen as {folder.to}/m-frozen/4" in cli("reconcile")[1]
    assert folder.serves(second) and findings() == [] and pending_work(None) == []
    assert cli("rollback", "m-frozen", "--alias", "production")[0] == 0 and folder.serves(first)


def test_a_writer_that_dies_at_any_write_leaves_no_half_version(served, monkeypatch):
    class Death(BaseException): ...

    def mortal(owner, name):
        function = getattr(owner, name)

        def dying(*arguments, **options):
            if next(writes) == fatal:
                raise Death
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, dying)

    exports = [served.shop.export(**SERVABLE, width=width) for width in (4, 5)]
    for owner, names in [
        (Ledger, ["claim", "finish"]), (S3Store, ["create", "replace", "delete"]), (Path, ["rename", "replace"]),
        (places.shutil, ["copyfileobj"]),
    ]:  # fmt: skip
        for name in names:
            mortal(owner, name)
    for step in count():
        export, writes, fatal = exports[step % 2], count(), step
        try:
            served.deploy(export, keep=1)
            break
        except Death:
            fatal = None
        assert not served.numbers() or any(map(served.serves, exports))
        served.deploy(export, keep=1)
        assert served.numbers() == [step + 1] and served.serves(export)
        assert f"dims: [-1, {4 + step % 2}]".encode() in served.files.read("m-frozen/config.pbtxt")
    fatal = None
    assert step >= 6 and findings() == []


def test_racing_promotions_leave_the_logs_holder_on_top(folder):
    folder.manage("contract = false", keep=2)
    exports = [folder.shop.export(**SERVABLE, width=width) for width in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda export: coldchain.promote("m-frozen", export.version, "production"), exports))
    assert [item.error for result in results for item in result.deployments] == [None] * 4
    assert folder.serves(exports[moves()[-1][2] - 1]) and findings() == []
    entries = [item.entry for item in sorted(deployments(folder.shop.store, "m-frozen"), key=lambda item: item.number)]
    assert entries == sorted(set(entries))


def test_what_cannot_be_served_is_refused_before_anything_is_written(folder):
    plain, export = folder.shop.export(), folder.shop.export(**SERVABLE)
    with pytest.raises(coldchain.Refused, match="--target onnx"):
        folder.deploy(plain)
    folder.manage()
    with pytest.raises(coldchain.CheckFailed, match="deploy: the triton layout serves the onnx variant"):
        coldchain.promote("m-frozen", 1, "production")
    assert coldchain.promote("m-frozen", 2, "production", dry_run=True).outcome == "allowed"
    folder.shop.overwrite(f"bundles/{export.digest}/onnx/model.onnx", b"other")
    with pytest.raises(coldchain.VerificationFailed, match=r"model\.onnx was changed"):
        folder.deploy(export)
    assert not Path(folder.to).exists() and moves() == []


def test_nothing_of_another_owner_is_overwritten(folder):
    export = folder.shop.export(**SERVABLE)
    folder.plant("config.pbtxt", b"instance_group { count: 4 }")
    with pytest.raises(coldchain.UsageError, match="Coldchain did not write"):
        folder.deploy(export)
    shutil.rmtree(folder.to)
    folder.deploy(export)
    with pytest.raises(coldchain.UsageError, match="has the triton layout"):
        coldchain.deploy(export.uri, folder.to, "tfserving")


def test_a_place_that_no_policy_names_is_audited_against_the_alias_it_was_given(folder, cli):
    folder.shop.promoted(**SERVABLE)
    command = ["deploy", "models:/m-frozen@production", "--to", "./serving/", "--layout", "tfserving", "--json"]
    assert json.loads(cli(*command)[1])["location"] == f"{folder.to}/m-frozen/1"
    folder.shop.promoted(**SERVABLE)
    assert "is stale" in findings()[0]
    assert json.loads(cli(*command)[1])["number"] == 2 and findings() == []
    shutil.rmtree(folder.to)
    assert findings() == [] and "holds no version" in coldchain.audit().notes[0].detail


def test_a_relative_place_starts_from_the_settings_file(shop):
    Path("team").mkdir()
    Path("team/c.toml").write_text('[models.m.policy.aliases.a]\ndeploy = [{ to = "out", layout = "tfserving" }]')
    coldchain.promote("m-frozen", shop.export(**SERVABLE).version, "a", config="team/c.toml")
    assert Path("team/out/m-frozen/1/saved_model.pb").is_file()


@pytest.mark.parametrize(
    ("places", "words"),
    [
        ('{ to = "gs://b", layout = "triton" }', "neither s3://bucket/prefix nor a folder"),
        ('{ to = "s3://", layout = "triton" }', "neither"),
        ('{ to = "", layout = "triton" }', "neither"),
        ('{ to = "a", layout = "torch" }', "'tfserving' or 'triton'"),
        ('{ to = "a", layout = "triton", keep = 0 }', "greater than or equal to 1"),
        ('{ to = "s3://b/a", layout = "triton" }, { to = "s3://b/a/", layout = "tfserving" }', "twice"),
    ],
)
def test_a_wrong_destination_is_named(places, words):
    configure(f"[models.m.policy.aliases.production]\ndeploy = [{places}]")
    with pytest.raises(coldchain.UsageError, match=words):
        coldchain.audit()
