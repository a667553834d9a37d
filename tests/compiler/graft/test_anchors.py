"""Anchors as people save them."""

from pathlib import Path

import pytest

from coldchain import Recipe, UsageError
from coldchain.compiler.graft.anchors import read_anchors

SIZES = [(10, 14), (23, 27.5), (37, 58), (81, 82)]


def read(text):
    Path("ancres é.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_anchors(Path("ancres é.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "10,14,  23,27.5,  37,58,  81,82\n",
        "\ufeff10,14\r\n23,27.5\r\n\r\n37,58\r\n,\r\n81,82\r\n",
        "Anchors for YOLOv3 at 416\n Width ; Height \n10;14\n23;27.5\n37;58\n81;82",
        "# from k-means\n10\t14\n23\t27.5 # small\n37\t58\n81\t82",
        "anchors = 10,14, 23,27.5, 37,58, 81,82",
        "[[10, 14], [23, 27.5],\n [37, 58], [81, 82]]",
        '"10","14"\r"23","27.5"\r"37","58"\r"81","82"',
    ],
)
def test_each_form_gives_the_same_anchors(text):
    assert read(text).sizes == SIZES


@pytest.mark.parametrize("inline", ["10,14, 23,27.5, 37,58, 81,82", [[10, 14], [23, 27.5], [37, 58], [81, 82]]])
def test_inline_anchors(inline):
    assert read_anchors(Recipe.of(anchors=inline).anchors).sizes == SIZES


def test_a_darknet_configuration_gives_masks_too():
    section = "[yolo]\nmask = {}\nanchors = 10,14,  23,27.5,  37,58,  81,82\nclasses=80\nscale_x_y = {}\n\n"
    anchors = read(
        "[net]\nwidth=416\n" + section.format("1,2", 1.2) + "[route]\nlayers=-4\n" + section.format("2,3", 1)
    )
    assert (anchors.sizes, anchors.masks, anchors.scale_xy) == (SIZES, [[1, 2], [2, 3]], [1.2, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10;14\n23;27,5", "Line 2 .* decimal commas"),
        ("10,\n23,\n", "Line 1 .* pairs"),
        ("10,14,23", "3 numbers, which are not pairs"),
        ("1,10,14\n2,23,27", "Line 1 .* pairs"),
        ("10,14\n23,2x7", "Line 2 .* not only numbers"),
        ("10,1x4\n23,27", "Line 1 .* not only numbers"),
        ("w,h\n#DIV/0!,14\n23,27", "Line 2 .* not only numbers"),
        ("10,14\n#N/A,#N/A\n23,27", "Line 2 .* not only numbers"),
        ("10,14\n####;27\n37,58", "Line 2 .* not only numbers"),
        ("#REF!,#REF!\n23,27", "Line 1 .* not only numbers"),
        ("height,width\n14,10", "height first"),
        ("0.1,0.2, 0.5,0.7", "in pixels"),
        ("", "0 numbers"),
        ("[region]\nanchors = 1.08,1.19", r"no \[yolo\] section"),
        ("10,14".encode("utf-16"), "not UTF-8"),
        ("10,14," * 200_000, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)
