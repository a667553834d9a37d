"""Numbers, flags and text for one input of one probe."""

import re
from dataclasses import dataclass
from enum import Enum

import numpy as np

from coldchain.compiler.checks.probes.synthetic import encoded
from coldchain.compiler.checks.probes.synthetic.hints import Hint
from coldchain.compiler.checks.probes.synthetic.shapes import Shape
from coldchain.runtimes.arrays import Array, numpy_dtype

# In turn: standardized, [0, 1], [-1, 1], pixels, and wider and narrower than standardized.
_FLOAT_RANGES = ((None, 1), (0, 1), (-1, 1), (0, 255), (None, 8), (None, 0.1), (0, 1), (None, 2))
_INTEGER_RANGES = ((0, 10), (0, 2), (1, 5), (0, 100), (-5, 6), (0, 10), (1, 30), (0, 4))
_UNKNOWN_WORDS = (b"", b"zq", b"Unheard", b"caf\xc3\xa9", b"x7", b"the", b"two words", b"A, b!")
_SIZE_NAME = re.compile(r"(?i)(shape|size|height|width|hw)s?$")


class Variety(Enum):
    """How far from the safest values to go. What the source rejects is tried again with less."""

    FULL = 0
    POSITIVE = 1
    ONES = 2


@dataclass(frozen=True)
class Draw:
    """The random choices of the probe `number`."""

    number: int
    variety: Variety
    random: np.random.Generator

    def values(self, name: str, dtype: str, shape: Shape, hint: Hint, position: int = 0) -> Array:
        """The array for one input. `position` counts the flags before this one, so that they do not change together."""
        if dtype == "string":
            texts = [self._text(hint) for _ in range(int(np.prod(shape)))]
            return np.array(texts, dtype=object).reshape(shape)
        if hint.attended is not None and hint.rows is None and len(shape) > 1:
            return np.asarray(self._counting(shape) == hint.attended, numpy_dtype(dtype))
        if dtype == "bool":
            flag = self.number >> position % 3 & 1 if self.variety is Variety.FULL else self.variety is Variety.ONES
            return np.asarray(self.random.random(shape) < 0.6 if np.prod(shape) > 1 else np.full(shape, bool(flag)))
        return np.asarray(self._numbers(name, dtype, shape, hint)).astype(numpy_dtype(dtype))

    def _counting(self, shape: Shape) -> Array:
        """A mask that attends to the first place. A row with none is all penalty, and rounding swamps it."""
        counts = self.random.random(shape) < (0.7 if self.number % 2 and self.variety is Variety.FULL else 1)
        counts[..., 0] = True
        return counts

    def _numbers(self, name: str, dtype: str, shape: Shape, hint: Hint) -> Array:
        count, whole = np.prod(shape), "int" in dtype
        if self.variety is Variety.ONES:
            return np.ones(shape) if whole or count == 1 else self.random.uniform(0.1, 0.9, shape)
        if hint.rows and (whole or "Cast" in hint.readers):
            return self._ids(min(hint.rows, np.iinfo(dtype).max + 1) if whole else hint.rows, shape)
        if hint.sets_size:  # these multiply, so a few large ones would fill the memory
            most = 64 if count <= 2 and _SIZE_NAME.search(name) else 3 if not whole or count > 5 else 9
            return self.random.integers(1, most, shape) if whole else self.random.uniform(0.3, most, shape)
        if self.variety is Variety.FULL and max(shape[-1:], default=1) <= 2 and _SIZE_NAME.search(name):
            return self.random.integers(24, 120 if dtype.endswith("int8") else 640, shape)
        if whole:
            return self._integers(dtype, shape, hint)
        if dtype.startswith("complex"):
            return self._floats(shape) + 1j * self._floats(shape)
        if hint.may_be_rate and not shape and self.variety is Variety.FULL:
            return np.asarray((1.0, 0.0, 0.5)[self.number % 3])
        if self.variety is Variety.POSITIVE or (count == 1 and re.search(r"(?i)thresh|iou", name)):
            return self.random.uniform(0.05, 0.7, shape)
        if not shape and self.number in (1, 2):  # a single number is often a rate or a switch
            return np.asarray(self.number - 1.0)
        values = self._floats(shape)
        if hint.keys and self.number % 2 and len(shape) > 1:  # such as the value that a Masking layer skips
            values[:, shape[1] // 2 + 1 :] = hint.keys[0][0]
        return values

    def _ids(self, rows: int, shape: Shape) -> Array:
        ids = self.random.integers(0 if self.variety is Variety.FULL else min(1, rows - 1), rows, shape)
        if self.variety is Variety.FULL and self.number % 2 and ids.size > 1:
            ids.flat[0], ids.flat[-1] = rows - 1, 0
            if len(shape) > 1:  # padded, as a batch of sequences is
                ids[-1, shape[1] // 2 + 1 :] = 0
        return np.asarray(ids)

    def _integers(self, dtype: str, shape: Shape, hint: Hint) -> Array:
        limits = np.iinfo(dtype)
        if self.variety is Variety.POSITIVE:
            return self.random.integers(1, 3, shape) if self.number % 2 else self.random.integers(0, 2, shape)
        if limits.bits == 8 and len(shape) > 1:
            return limits.min + self._texture(shape) * 255.99
        low, high = _INTEGER_RANGES[self.number % len(_INTEGER_RANGES)]
        values = self.random.integers(max(low, limits.min), high, shape)
        for share, keys in enumerate(hint.keys, 2):
            values = np.where(self.random.random(shape) < 1.4 / share, self.random.choice(keys, shape), values)
        return values

    def _floats(self, shape: Shape) -> Array:
        low, high = _FLOAT_RANGES[self.number % len(_FLOAT_RANGES)]
        if low is not None:
            return low + (high - low) * self._texture(shape)
        return np.asarray(self.random.normal(0, high, shape))

    def _texture(self, shape: Shape) -> Array:
        """Values in [0, 1). Plain noise averages out in a pooling layer, so an image gets patches of colour too."""
        noise = np.asarray(self.random.random(shape))
        if len(shape) < 3:
            return noise
        cells = [size if axis == 0 and len(shape) > 3 else min(size, 4) for axis, size in enumerate(shape)]
        stretched = [np.arange(size) * count // max(size, 1) for size, count in zip(shape, cells, strict=True)]
        return np.asarray(0.7 * self.random.random(cells)[np.ix_(*stretched)] + 0.3 * noise)

    def _text(self, hint: Hint) -> bytes:
        if hint.features is not None:
            features = hint.features.items()
            return encoded.example(
                {key: self.values(key, item.dtype, (item.count,), item.hint) for key, item in features}
            )
        if node := hint.readers.get("DecodeWav"):
            return encoded.wav(self.random, node.attr("desired_samples"), node.attr("desired_channels"))
        if decoders := hint.readers.keys() & {"DecodeJpeg", "DecodePng", "DecodeImage"}:
            return encoded.image(self._texture((48, 64, 3)), "JPEG" if "DecodeJpeg" in decoders else "PNG")
        if "StringToNumber" in hint.readers:
            return str(self.random.integers(0, 20)).encode()
        if any(op.startswith("StringSplit") for op in hint.readers):
            return b" ".join(self._word(hint) for _ in range(self.random.integers(1, 12)))
        return self._word(hint)

    def _word(self, hint: Hint) -> bytes:
        tables = [keys for keys in hint.keys if keys.dtype == object]
        if tables and (self.variety is not Variety.FULL or self.random.random() < 0.75):
            longest = max(tables, key=len)
            keys = tables[self.random.integers(len(tables))]
            return bytes(self.random.choice(keys if len(keys) > 1 else longest))
        return _UNKNOWN_WORDS[self.random.integers(self.variety is not Variety.FULL, len(_UNKNOWN_WORDS))]
