"""The page is judged as Chromium builds it."""

import html
import re

import pytest

from coldchain.compiler.report import write_report
from coldchain_registry import bundle as b

HOSTILE = '</title></td><script>document.title="ran"</script><img src=x onerror="document.title=`ran`"> & {{ 7*7 }} é'


def write_page(folder, text="scores", verdict="pass"):
    spec = b.TensorSpec(tensor=text, dtype="float32", shape=(None, 4))
    b.Contract(inputs={"features": spec}, outputs={text: spec, "label": spec}).write(folder)

    def check(verdict, error, tolerance):
        judged = b.OutputCheck(verdict=verdict, scaled_error=error, tolerance=tolerance, reason=text, cosine=1.0)
        return b.VariantCheck(verdict=verdict, outputs={text: judged, "label": b.OutputCheck(verdict="pass", ties=2)})

    def variant(milliseconds, size):
        timing = b.Timing(batch_size=1, threads=1, p50_ms=milliseconds, p95_ms=9, per_second=1250, load_ms=30)
        return b.Variant(target="onnx", file="f", size_bytes=size, notes=[text], timing=timing)

    checks = {"graphdef": check(verdict, 0, 1e-3), "onnx": check("pass", 1e-6, 1e-3)}
    b.Checks(verdict=verdict, probes={"sample": 2, "synthetic": 5}, variants=checks).write(folder)
    run = b.TrainingRun(
        run_id="run-7",
        user=text,
        parameters={text: text},
        metrics={text: 0.5},
        datasets=[{"name": text, "digest": "d"}],
    )
    b.Manifest(
        name=text,
        source=b.SourceInfo(uri=f"models:/{text}/3", digest="ab" * 32, created_ms=0, training=run),
        recipe={"outputs": [text]},
        toolchain={"tensorflow": "2.22.0"},
        passes=[b.PassRecord(name="fold_batch_norm", nodes_before=40, nodes_after=10, removed={"Mul": 30})],
        variants={"graphdef": variant(8, 2000), "onnx": variant(2, 1000)},
        skipped={"litert": text},
        fastest="onnx",
        hardware="Test CPU",
        warnings=[text],
    ).write(folder)
    write_report(folder)
    return folder / "report.html"


def sections(dom):
    first, *rest = dom.partition("<body>")[2].split("<h2>")
    return {"verdict": first} | {part.partition("</h2>")[0]: part for part in rest}


def bar_widths(section):
    return [float(width) for width in re.findall(r'class="bar[^>]*width: ([\d.]+)%', section)]


def test_the_verdict_comes_first_and_the_charts_are_to_scale(tmp_path, chromium):
    page = sections(chromium(write_page(tmp_path).as_uri()))
    assert list(page)[1:] == [
        "Contract",
        "Error against tolerance",
        "Latency and size",
        "What each pass did",
        "Lineage",
    ]
    assert "<h1>Pass:" in page["verdict"] and "7 probes" in page["verdict"]
    assert "float32[?, 4]" in page["Contract"]
    assert bar_widths(page["Error against tolerance"]) == [0, 33.3]
    assert page["Error against tolerance"].count("left: 66.7%") == 2
    assert bar_widths(page["Latency and size"]) == [100, 100, 25, 50]
    assert re.search(r">onnx <span[^>]*>fastest", page["Latency and size"])
    assert "30&nbsp;Mul" in page["What each pass did"]
    assert "run-7" in page["Lineage"] and re.search(r"git commit</dt><dd><span[^>]*>not recorded", page["Lineage"])


def test_what_users_wrote_stays_text_and_nothing_is_fetched(tmp_path, chromium):
    dom = chromium(write_page(tmp_path, HOSTILE).as_uri())
    assert set(re.findall(r"<(\w+)", dom)).isdisjoint({"script", "img", "link", "iframe", "a"})
    assert "url(" not in dom and "@import" not in dom
    for name, section in sections(dom).items():
        assert name == "What each pass did" or HOSTILE in html.unescape(section), name


@pytest.mark.parametrize("verdict", ["inconclusive", "fail"])
def test_only_a_pass_is_headed_as_one(tmp_path, verdict):
    page = write_page(tmp_path, verdict=verdict).read_text(encoding="utf-8")
    assert f"<h1>{verdict.capitalize()}:" in page and f'<header class="{verdict}">' in page
