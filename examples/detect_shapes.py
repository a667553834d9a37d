"""Train a tiny two-head detector on drawn shapes, freeze it, graft it, and draw what the LiteRT file finds.

Run it as `python examples/detect_shapes.py [FOLDER]`, with the `litert` extra. It takes about two minutes.
"""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from keras import layers, ops
from PIL import Image, ImageDraw

import coldchain

SIZE = 64
SHAPES = ("square", "circle", "triangle")
ANCHORS = np.array([[10, 10], [15, 15], [21, 21], [28, 28]])
HEADS = {"fine": (8, [0, 1]), "coarse": (16, [2, 3])}  # the stride and the anchors of each

Shape = tuple[int, float, float, float]  # its kind, left, top and side


def draw(random: np.random.Generator, width: int, height: int) -> tuple[Image.Image, list[Shape]]:
    """Up to four bright shapes that do not touch, on a dark ground."""
    picture = Image.new("RGB", (width, height), tuple(random.integers(0, 70, 3).tolist()))
    pen, shapes = ImageDraw.Draw(picture), list[Shape]()
    for _ in range(4):
        side = random.uniform(10, 28) * max(width, height) / SIZE
        kind, x, y = int(random.integers(3)), random.uniform(0, width - side), random.uniform(0, height - side)
        if any(
            x < left + other and left < x + side and y < top + other and top < y + side
            for _, left, top, other in shapes
        ):
            continue
        colour, corners = tuple(random.integers(120, 256, 3).tolist()), (x, y, x + side, y + side)
        if SHAPES[kind] == "triangle":
            pen.polygon([(x + side / 2, y), (x, y + side), (x + side, y + side)], colour)
        else:
            (pen.rectangle if SHAPES[kind] == "square" else pen.ellipse)(corners, colour)
        shapes.append((kind, x, y, side))
    return picture, shapes


def training_set(count: int) -> tuple[Any, dict[str, Any]]:
    """Letterboxed pictures, and for each head what each anchor of each cell should say."""
    random, images = np.random.default_rng(0), np.full((count, SIZE, SIZE, 3), 0.5, "float32")
    targets = {
        name: np.zeros((count, SIZE // step, SIZE // step, 2, 8), "float32") for name, (step, _) in HEADS.items()
    }
    for index in range(count):
        width, height = random.permutation([SIZE, int(random.integers(40, SIZE + 1))]).tolist()
        picture, shapes = draw(random, 2 * width, 2 * height)
        left, top = (SIZE - width) // 2, (SIZE - height) // 2
        images[index, top : top + height, left : left + width] = np.asarray(picture.reduce(2)) / 255
        for kind, x, y, side in shapes:
            anchor = int(np.abs(np.log(side / 2 / ANCHORS[:, 0])).argmin())
            name, (step, used) = next(head for head in HEADS.items() if anchor in head[1][1])
            column, row = (left + (x + side / 2) / 2) / step, (top + (y + side / 2) / 2) / step
            wanted = [column % 1, row % 1, *np.log(side / 2 / ANCHORS[anchor]), 1, *np.eye(3)[kind]]
            targets[name][index, int(row), int(column), used.index(anchor)] = wanted
    return images, {name: value.reshape(*value.shape[:3], -1) for name, value in targets.items()}


def loss(wanted: Any, raw: Any) -> Any:
    wanted, raw = (ops.reshape(value, (ops.shape(raw)[0], -1, 8)) for value in (wanted, raw))
    surprise = ops.binary_crossentropy(wanted, raw, from_logits=True)
    box = ops.concatenate([ops.sigmoid(raw[..., :2]), raw[..., 2:4]], -1)
    of_shape = 10 * ops.sum((box - wanted[..., :4]) ** 2, -1) + ops.sum(surprise[..., 5:], -1)
    return ops.sum(surprise[..., 4] * (1 + wanted[..., 4]) + wanted[..., 4] * of_shape, -1)


def train(file: Path, pictures: int, epochs: int) -> None:
    def block(features: Any, filters: int, stride: int) -> Any:
        features = layers.Conv2D(filters, 3, stride, "same", use_bias=False)(features)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(features))

    def head(features: Any, name: str) -> Any:
        return layers.Conv2D(
            16, 1, bias_initializer=keras.initializers.Constant([0, 0, 0, 0, -4, 0, 0, 0] * 2), name=name
        )(features)

    keras.utils.set_random_seed(0)
    image = keras.Input((SIZE, SIZE, 3), name="image")
    fine = block(block(block(block(image, 12, 2), 24, 2), 48, 2), 48, 1)
    model = keras.Model(image, {"fine": head(fine, "fine"), "coarse": head(block(fine, 64, 2), "coarse")})
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * pictures // 32)
    model.compile(keras.optimizers.Adam(rate), dict.fromkeys(HEADS, loss))
    model.fit(*training_set(pictures), batch_size=32, epochs=epochs, verbose=2)
    model.save(file)


def main(folder: Path, pictures: int = 6000, epochs: int = 8) -> None:
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(1)
    photos = [draw(random, *size)[0] for size in [(320, 240), (240, 240), (160, 240)] * 2]
    for number, photo in enumerate(photos):
        photo.save(folder / "photos" / f"{number}.png")
    train(folder / "detector.keras", pictures, epochs)

    # First a frozen graph whose outputs are raw maps. Then that graph with both grafts, for a phone.
    coldchain.freeze(folder / "detector.keras", folder / "raw")
    recipe = coldchain.Recipe.of(
        pre_graft=f"{Path(__file__).with_name('letterbox.py')}:letterbox",
        pre_graft_inputs=["photo=uint8[?,?,3]"],
        pre_graft_params={"size": SIZE},
        graft="yolo",
        anchors=ANCHORS.tolist(),
        graft_params={"score_threshold": 0.4, "iou_threshold": 0.3, "max_detections": 20},
        samples=folder / "photos",
        targets=["litert"],
    )
    bundle = coldchain.freeze(folder / "raw", folder / "grafted", recipe)
    print("Check:", {name: check.verdict for name, check in bundle.checks.variants.items()})

    # From here on, this is what an app does.
    detect = Interpreter(str(folder / "grafted/litert/model.tflite")).get_signature_runner()
    sheet = Image.new("RGB", (752, 504), "white")
    for photo, corner in zip(photos, [(x, y) for y in (8, 256) for x in (8, 336, 584)], strict=True):
        found, pen = detect(photo=np.asarray(photo)), ImageDraw.Draw(photo)
        for (top, left, bottom, right), score, kind in zip(
            found["boxes"], found["scores"], found["classes"], strict=True
        ):
            pen.rectangle((left, top, right, bottom), outline="red", width=2)
            pen.text((left + 4, top + 3), f"{SHAPES[kind]} {score:.2f}", "white", stroke_width=2, stroke_fill="black")
        sheet.paste(photo, corner)
    sheet.save(folder / "detections.png")
    print("Wrote", folder / "detections.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "shapes"))
