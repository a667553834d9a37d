"""Samples as people save them: each gives the same feed as a clean file, or a message that names the cause."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import coldchain
from coldchain.compiler.checks.probes.samples import conform, read_samples
from coldchain.config.recipe.grafting import input_spec
from tests.compiler.checks.graphs import frozen

PEOPLE = {"age": "float32[?]", "home_town": "string[?,1]", "member": "bool[?]", "id": "int64[?]"}
VECTOR = {"x": "float32[?,2]"}


def specs(inputs):
    return {name: input_spec(text) for name, text in inputs.items()}


def feeds(path, inputs, **options):
    return list(read_samples(Path(path), specs(inputs), **options))


def table(text, inputs):
    Path("données 1.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    (feed,) = feeds("données 1.csv", inputs)
    return {name: value.tolist() for name, value in feed.items()}


@pytest.mark.parametrize(
    "text",
    [
        "age,home_town,member,id\n31.5,NA,true,9007199254740993\n2,Łódź,false,7\n",
        "\ufeffage,home_town,member,id\r\n31.5,NA,TRUE,9007199254740993\r\n\r\n,,,\r\n2,Łódź,FALSE,7",
        "Members, 2024\n\n ID ; Age ;Home Town;Member;label\n9007199254740993;31,5;NA;1;a\n7;2;Łódź;0;b\n",
        'sep=|\nage|homeTown|member|id\n"31.5"|"NA"|yes|9007199254740993\n 2 |Łódź|no|7\n',
        "\tage\thome_town\tmember\tid\n0\t3.15e1\tNA\tTrue\t9007199254740993\n1\t+2\tŁódź\tFalse\t7\n",
    ],
)
def test_columns_go_to_inputs_by_name(text):
    assert table(text, PEOPLE) == {
        "age": [31.5, 2],
        "home_town": [[b"NA"], ["Łódź".encode()]],
        "member": [True, False],
        "id": [9007199254740993, 7],
    }


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,4\n",
        "height,width\n1.5,2\n3,4\n",
        "Sizes\n\nheight;width\n1,5;2\n3;4\n",
        "Sizes,\nheight,width\n1.5,2\n3,4\n",
        ",0,1\n0,1.5,2\n1,3,4\n",
        "0,1\n1.5,2\n3,4\n",
        "label,x_1,X_0\ncat,2,1.5\ndog,4,3\n",
    ],
)
def test_columns_make_up_a_vector(text):
    assert table(text, VECTOR) == {"x": [[1.5, 2], [3, 4]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label\n1,2,3\n", r"3 columns, \['a', 'b', 'label'\], but the model takes x float32\[\?, 2\]"),
        ("a,b\n1,2\n3,\n", "Row 3, column 2 .* has '', which is not a number"),
        ("a,b\n1,oops\n3,4\n", "Row 2, column 2 .* 'oops'"),
        ("1,oops\n3,4\n", "Row 1, column 2 .* 'oops'"),
        ("a;b\n1,234;2\n", "decimals or for thousands"),
        ("a;b\n1.234;2\n", "decimals or for thousands"),
        ("a;b\n1,5;2.5\n", "other numbers have a decimal point"),
        ("a,b\n1,5,2\n3,4\n", "Row 2 .* more cells than the header"),
        ("x_0,x_1,x 1\n1,2,3\n", "3 columns"),
        ("a,b\n", "no rows"),
        ('a,b\n1,"2\n3,4\n', "quote in row 2 is never closed"),
        ("", "is empty"),
        ("é,b\n1,2\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_table_that_is_unclear_is_refused(text, message):
    with pytest.raises(coldchain.UsageError, match=message):
        table(text, VECTOR)


@pytest.mark.parametrize("row", ['"1,200.25",-3.5', "1.200,25;-3,5", "1\xa0200,25;\N{MINUS SIGN}3,5"])
def test_thousands_marks_that_can_be_nothing_else(row):
    assert table(row, VECTOR) == {"x": [[1200.25, -3.5]]}


@pytest.mark.parametrize("names", ["a,b", "x_0,x_1"])
@pytest.mark.parametrize("padding", ["," * 16382, "".join(f",Column{n}" for n in range(16382))], ids=["empty", "named"])
def test_a_header_padded_to_a_spreadsheets_width_costs_no_cells(names, padding):
    Path("wide.csv").write_text(names + padding + "\n" + "1.5,2\n" * 500)
    feeds("wide.csv", VECTOR)  # the first call imports pandas
    tracemalloc.start()
    found = feeds("wide.csv", VECTOR)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.concatenate([feed["x"] for feed in found]).tolist() == [[1.5, 2]] * 500
    assert peak < 500 * 16384 * 8 / 4


def test_text_stays_as_it_is_written():
    assert table('n, text\n1, "a, b"\n2," c; d "', {"text": "string[?]"}) == {"text": [b"a, b", b" c; d "]}
    assert table("text\na;b\n007\nc|d", {"text": "string[?]"}) == {"text": [b"a;b", b"007", b"c|d"]}


def test_a_missing_or_doubled_column_is_named():
    with pytest.raises(coldchain.UsageError, match=r"has the columns \['age', 'town'\], but the model takes age"):
        table("age,town\n1,a\n", PEOPLE)
    with pytest.raises(coldchain.UsageError, match="more than one column for age"):
        table("age,age\n1,2\n", {"age": "float32[?]"})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((2, 3)), "c": np.ones(2)}, r"holds a float64\[2, 3\], c float64\[2\], but the model takes a"),
        ({"a": np.ones((2, 4)), "b": np.ones(2)}, r"a in s.npz is float64\[2, 4\], but the model takes float32\[\?, 3"),
        ({"a": np.ones((2, 3)), "b": [1, 1.5]}, r"holds 1.5, but the model takes int32"),
        ({"a": np.ones((2, 3)), "b": [1, 2**40]}, "holds 1099511627776"),
        ({"a": np.ones((2, 3)), "b": ["x", "y"]}, r"is string\[2\], but the model takes int32"),
        ({"a": np.ones((2, 3)), "b": np.array([1, None])}, "pickled objects"),
        ({"a": np.ones((0, 3)), "b": np.ones(0)}, "no rows"),
    ],
)
def test_wrong_arrays_show_what_was_expected_and_found(arrays, message):
    np.savez("s.npz", **arrays)
    with pytest.raises(coldchain.UsageError, match=message):
        feeds("s.npz", {"a": "float32[?,3]", "b": "int32[?]"})


def test_only_a_shared_dynamic_first_dimension_is_batched():
    rows = np.arange(140.0).reshape(70, 2)
    np.savez("s.npz", a=np.asfortranarray(rows), b=rows[:, 0].astype(">i8"))
    batches = feeds("s.npz", {"a": "float32[?,2]", "b": "int32[?]"})
    assert [len(feed["b"]) for feed in batches] == [32, 32, 6]
    assert np.vstack([feed["a"] for feed in batches]).tolist() == rows.tolist()
    assert len(feeds("s.npz", {"a": "float32[?,2]", "b": "int32[70]"})) == 1


def test_a_large_file_is_never_in_memory_at_once():
    np.savez_compressed("s.npz", x=np.zeros((2000, 10_000), "float32"))
    tracemalloc.start()
    rows = sum(len(feed["x"]) for feed in read_samples(Path("s.npz"), specs({"x": "float32[?,10000]"})))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 2000 and peak < 16e6


def test_images_are_fitted_to_the_input():
    Path("photos/cats").mkdir(parents=True)
    Image.new("RGB", (30, 20), (255, 0, 51)).save("photos/a.PNG")
    Image.fromarray(np.full((5, 6), 65535, np.uint16)).save("photos/cats/b.png")
    Path("photos/labels.txt").write_text("a,b")
    Path("photos/._a.png").write_text("not an image")
    (feed,) = feeds("photos", {"x": "float32[?,4,8,3]"}, pixel_range=(-1, 1))
    assert feed["x"].shape == (2, 4, 8, 3)
    np.testing.assert_allclose(feed["x"][:, 0, 0], [[1, -1, -0.6], [1, 1, 1]], atol=1e-6)
    first, _ = feeds("photos", {"x": "uint8[1,3,8,8]", "image_shape": "float32[2]"})
    assert (first["x"][0, :, 0, 0].tolist(), first["image_shape"].tolist()) == ([255, 0, 51], [20, 30])
    assert [feed["x"].shape for feed in feeds("photos", {"x": "uint8[?,?,3]"})] == [(20, 30, 3), (5, 6, 3)]
    Path("photos/c.jpg").write_text("broken")
    with pytest.raises(coldchain.UsageError, match=r"c\.jpg"):
        feeds("photos", {"x": "uint8[?,?,3]"})


def test_the_columns_of_a_logged_data_frame_make_up_a_lone_input():
    assert conform({"a": [1, 3], "b": [2, 4]}, specs(VECTOR), "it")["x"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("publish", [False, True])
def test_samples_are_published_only_if_the_recipe_says_so(publish):
    private = np.float32([[1234.5, 6789.25]])
    np.save("s.npy", private)
    bundle = frozen(lambda x: {"y": x * [1, 1e-3]}, {"samples": "s.npy", "publish_samples": publish}, x=[None, 2])
    published = b"".join(path.read_bytes() for path in Path("bundle").rglob("*") if path.is_file())
    assert (private.tobytes() in published) == publish
    assert bundle.checks.probes == {"sample": 1, "synthetic": 8}
    assert len(bundle.manifest.recipe["samples"]["sha256"]) == 64
