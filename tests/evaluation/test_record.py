"""The release record, and asking about the past."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from html import unescape
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.bundle.digests import file_digest
from coldchain_registry.publish import exports
from tests.evaluation.linear import BLIND, GOOD, POLICY, churn
from tests.registry.shop import configure

HOSTILE = "</td><script>document.title='run'</script><img src=x> {{ 7*7 }}"


@pytest.fixture
def three_moves(shop):
    """Version 1, version 2, and back. Returns the entries."""
    shop.promoted()
    shop.promoted()
    coldchain.rollback("m-frozen", "production")
    return coldchain.history("m-frozen").entries


def held(record):
    return [(item.entry.holder.version, item.until) for item in record.timeline]


def test_the_page_has_all_that_is_known_of_each_holder_and_its_commands_work(models, cli, chromium):
    churn()
    configure('[models.m.policy.aliases.production]\ndeploy = [{ to = "serving", layout = "triton" }]\n' + POLICY)
    models.export(GOOD)
    coldchain.promote("m-frozen", 1, "production", by="first promoter")
    models.export(BLIND)
    texts = {"by": "by " + HOSTILE, "approved_by": "approver " + HOSTILE, "reason": "reason " + HOSTILE}
    coldchain.promote("m-frozen", 2, "production", waive={"evaluation": "waiver " + HOSTILE}, **texts)
    status, output, _ = cli("report", "m-frozen", "-o", "out/record.html")
    history = coldchain.history("m-frozen")
    assert status == 0 and history.head in output

    dom = chromium(Path("out/record.html").absolute().as_uri())
    assert not re.search(r"<(script|img|link|iframe)|href=\"[^#]", dom) and "<title>Release record of m-frozen" in dom
    text = unescape(re.sub(r"<[^>]*>", " ", dom))
    second = coldchain.lineage("models:/m-frozen/2").exports[0]
    accuracy = history.entries[1].gates[-1].evaluation.slices[1].metrics["accuracy"]
    expected = [
        history.head,
        second.bundle,
        second.signed_by,
        second.source.training.run_id,
        "c0ffee",
        "first promoter",
    ]
    expected += [*texts.values(), "waiver " + HOSTILE, file_digest(Path("holdout.csv")), f"{accuracy.interval[0]:+.3g}"]
    expected += [file_digest(Path("serving/m-frozen/2/model.onnx")), "serving/m-frozen/2", "found nothing wrong"]
    assert [item for item in expected if item not in text] == []
    commands = re.findall(r"coldchain ((?:audit|history|pull) .*)", unescape(dom.replace("</pre>", "\n")))
    assert [cli(*shlex.split(command))[0] for command in commands] == [0, 0, 0]


def test_a_moment_and_a_period(three_moves):
    first, second, third = (entry.time for entry in three_moves)
    assert held(coldchain.report("m-frozen")) == [(1, second), (2, third), (1, None)]
    assert held(coldchain.report("m-frozen", at=second)) == [(2, None)]
    assert held(coldchain.report("m-frozen", since=second)) == [(2, third), (1, None)]
    (back,) = coldchain.report("m-frozen", "back.html", at=third).releases
    assert [item.entry for item in back.earlier] == three_moves[:1] and "Entry 1: " in Path("back.html").read_text()
    between = first + (second - first) / 2
    assert held(coldchain.report("m-frozen", since=between, at=second)) == [(1, second), (2, None)]
    assert held(coldchain.report("m-frozen", "empty.html", at="2001-01-01")) == []
    assert "No export held an alias" in Path("empty.html").read_text()
    with pytest.raises(coldchain.UsageError, match="after its end"):
        coldchain.report("m-frozen", since=third, at=first)
    with pytest.raises(coldchain.UsageError, match="versions of m-frozen"):
        coldchain.report("m")


def test_damage_is_on_the_page_and_in_the_exit_status(shop, three_moves, cli):
    record = exports.read_record(shop.store, three_moves[1].holder.key)
    manifest = f"{record.prefix}/manifest.json"
    shop.overwrite(manifest, shop.store.read(manifest).replace(b"c0ffee", b"forged"))
    key = min(item.key for item in shop.store.list("log"))
    shop.overwrite(key, shop.store.read(key).replace(b'"reason": ""', b'"reason": "forged"'))
    assert cli("report", "m-frozen")[0] == 4
    page = Path("m-frozen-record.html").read_text()
    assert all(text in page for text in ("The log does not verify", "Its bundle does not verify", "Entry 1 was edited"))
    assert "forged" not in page and "found nothing wrong" not in page


def test_lineage_at_a_time(three_moves):
    first, second, _ = (entry.time for entry in three_moves)
    (then,) = coldchain.lineage("models:/m-frozen@production", at=second).exports
    assert (then.version, then.aliases, then.promotions) == (2, ["production"], [three_moves[1]])
    assert [item.aliases for item in coldchain.lineage("models:/m-frozen/1", at=second).exports] == [[]]
    before = then.built.started - timedelta(seconds=1)  # it is recorded to the second
    assert [len(coldchain.lineage("models:/m/2", at=time).exports) for time in (before, second)] == [0, 1]
    with pytest.raises(coldchain.UsageError, match="MLflow keeps no history"):
        coldchain.lineage("models:/m@champion", at=first)


@pytest.mark.parametrize("command", ["history m-frozen", "lineage models:/m-frozen@production", "report m-frozen"])
def test_a_date_alone_is_midnight_and_the_later_moves_of_that_day_are_shown(three_moves, cli, command):
    day = three_moves[-1].time.date()
    expected = [entry.sequence for entry in three_moves if entry.time.date() == day]
    status, output, _ = cli(*command.split(), "--at", day)
    assert (
        status == 0 and f"{day} 00:00:00 UTC" in output and "2 -> 1, rolled back" in output.split("Later that day")[1]
    )
    result = json.loads(cli(*command.split(), "--at", day, "--json")[1])
    assert datetime.fromisoformat(result["at"]) == datetime(day.year, day.month, day.day, tzinfo=UTC)
    assert [entry["sequence"] for entry in result["later_that_day"]] == expected
    for other in (f"{day}T00:00", day - timedelta(days=2)):
        assert "Later that day" not in cli(*command.split(), "--at", other)[1]
