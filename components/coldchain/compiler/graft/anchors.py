"""Reading anchors: a list of widths and heights, or the `[yolo]` sections of a Darknet configuration."""

import re
from dataclasses import dataclass
from pathlib import Path

from coldchain_registry.errors import UsageError

MAX_BYTES = 1 << 20
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#+\s*[,;\t]).*")
"""A spreadsheet's #DIV/0!, #N/A or ##### is no comment: it stands where a number was lost."""
_FORM = "Write widths and heights in pixels, like 10,14, 23,27, 37,58."


@dataclass(frozen=True)
class Anchors:
    sizes: list[tuple[float, float]]
    masks: list[list[int]] | None = None
    """For each head, which of the sizes it uses."""
    scale_xy: list[float] | None = None
    """For each of those heads, how far beyond its cell a centre may lie."""


def read_anchors(given: Path | tuple[float, ...]) -> Anchors:
    if isinstance(given, tuple):
        return Anchors(_pairs(list(given), "--anchors"))
    try:
        if given.stat().st_size > MAX_BYTES:
            raise UsageError(f"{given.name} is larger than the limit of {MAX_BYTES >> 20} MiB for anchors.")
        text = given.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read the anchors {given.name}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{given.name} is not UTF-8 text. Save it as UTF-8.") from error
    lines = [_COMMENT.sub("", line).strip() for line in text.split("\n")]
    if any(re.fullmatch(r"\[[a-z_]+\]", line) for line in lines):
        return _configured("\n".join(lines), given.name)
    return Anchors(_pairs(_listed(lines, given.name), given.name))


def _numbers(line: str) -> list[float] | None:
    words = re.findall(r"[^\s,;|\[\]()\"']+", line)
    return [float(word) for word in words] if all(map(_NUMBER.fullmatch, words)) else None


def _listed(lines: list[str], file: str) -> list[float]:
    """The anchors in a text file. Lines of text above the numbers are skipped as a title or a header."""
    rows: dict[int, list[float]] = {}
    for number, whole in enumerate(lines, 1):
        line, where = re.sub(r"(?i)^anchors\s*[=:]", "", whole), f"Line {number} of {file}"
        if (row := _numbers(line)) is None:
            words = re.findall(r"[^\s,;|]+", line)
            if rows or "#" in line or 2 * sum(bool(_NUMBER.fullmatch(word)) for word in words) >= max(len(words), 2):
                raise UsageError(f"{where} is not only numbers: {whole[:60]!r}. {_FORM}")
            if re.match(r"(?i)\W*h(eight)?\W+w(idth)?\W*$", line):
                raise UsageError(f"{where} puts the height first. {_FORM}")
        elif re.search(r"\d,\d", line) and re.search(r"\d\W*[;\t|]\W*\d", line):
            raise UsageError(f"{where} may have decimal commas or commas between numbers: {whole[:60]!r}. {_FORM}")
        elif row:
            rows[number] = row
    odd = [number for number, row in rows.items() if len(row) % 2]
    if odd and len(rows) > 1:
        raise UsageError(f"Line {odd[0]} of {file} does not hold pairs of numbers. {_FORM}")
    return [value for row in rows.values() for value in row]


def _configured(text: str, file: str) -> Anchors:
    sections = [
        dict(re.findall(r"(?m)^(\w+)[ \t]*=[ \t]*(.*)$", section))
        for section in re.findall(r"(?ms)^\[yolo\]$(.*?)(?=^\[|\Z)", text)
    ]
    if not sections or any(section.get("new_coords", "0") != "0" for section in sections):
        raise UsageError(f"{file} has no [yolo] section of the kind that YOLOv3 and YOLOv4 use.")
    sizes, masks, scales = (
        [_numbers(section.get(key, default)) or [] for section in sections]
        for key, default in (("anchors", ""), ("mask", ""), ("scale_x_y", "1"))
    )
    if any(listed != sizes[0] for listed in sizes) or not all(masks) or any(len(scale) != 1 for scale in scales):
        raise UsageError(f"Each [yolo] section of {file} needs the same anchors, a mask, and at most one scale_x_y.")
    return Anchors(_pairs(sizes[0], file), [list(map(int, mask)) for mask in masks], [scale[0] for scale in scales])


def _pairs(numbers: list[float], where: str) -> list[tuple[float, float]]:
    if not numbers or len(numbers) % 2:
        raise UsageError(f"{where} holds {len(numbers)} numbers, which are not pairs. {_FORM}")
    if min(numbers) <= 0 or not 1 < max(numbers) < 1e6:
        raise UsageError(f"{where} holds sizes from {min(numbers):g} to {max(numbers):g}. {_FORM}")
    return list(zip(numbers[::2], numbers[1::2], strict=True))
