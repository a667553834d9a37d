"""The built-in graft for YOLOv3 and v4 heads: its parameters, and how they fit a model."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from coldchain.compiler.graft.anchors import Anchors, read_anchors
from coldchain.compiler.graft.piece import Graft
from coldchain.compiler.graft.yolo_decoding import IMAGE_SHAPE, Decoder, decode
from coldchain.config.recipe import Recipe
from coldchain.config.recipe.grafting import YOLO
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import UsageError
from coldchain_registry.options import Options

Threshold = Annotated[float, Field(ge=0, le=1)] | Literal["input"]
Stretch = Annotated[float, Field(ge=1, le=4)]


class Yolo(Options):
    classes: Annotated[int, Field(ge=1, le=2000)] | None = None
    score_threshold: Threshold = 0.3
    iou_threshold: Threshold = 0.45
    max_detections: Annotated[int, Field(ge=1, le=10000)] = 100
    per_class: bool = True
    letterbox: bool = True
    clip: bool = True
    masks: list[list[Annotated[int, Field(ge=0)]]] | None = None
    scale_xy: Stretch | list[Stretch] | None = None


def yolo_graft(
    model: Contract, recipe: Recipe, declared: Mapping[str, TensorSpec]
) -> tuple[Graft, dict[str, TensorSpec], dict[str, TensorSpec]]:
    """The graft, its new inputs, and the model's image input, which from now on takes one image."""
    options = Yolo.of(**recipe.graft_params)
    images = {name: spec for name, spec in model.inputs.items() if spec.shape is None or len(spec.shape) == 4}
    heads = {name: spec for name, spec in model.outputs.items() if name not in model.state.values()}
    if len(images) != 1 or any(spec.shape is None or len(spec.shape) not in (4, 5) for spec in heads.values()):
        found = ", ".join(f"{name} {spec.describe()}" for name, spec in (model.inputs | heads).items())
        raise UsageError(
            f"The {YOLO} graft needs one image input, and outputs that are all [batch, rows, columns, channels]. "
            f"The model has {found}.\n  Choose the heads with --output."
        )
    ((image, spec),) = images.items()
    shape = spec.shape or (1, None, None, None)
    if shape[0] not in (1, None) or (shape[1] in (1, 3) and shape[3] not in (1, 3, 4)):
        raise UsageError(f"The {YOLO} graft takes one image with its channels last, but {image} is {spec.describe()}.")

    assert recipe.anchors
    sizes, stretches = _by_head(read_anchors(recipe.anchors), options, len(heads))
    decoder = Decoder(
        image=image,
        heads=list(heads),
        anchors=sizes,
        scale_xy=stretches,
        classes=_class_count(heads, sizes.shape[1], options.classes),
        **options.model_dump(exclude={"classes", "masks", "scale_xy"}),
    )
    one_image = {image: spec.model_copy(update={"shape": (1, *shape[1:])})}
    return Graft(YOLO, partial(decode, decoder), Path(__file__)), _new_inputs(options, declared), one_image


def _new_inputs(options: Yolo, declared: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    inputs = {IMAGE_SHAPE: TensorSpec(tensor="", dtype="float32", shape=(2,))}
    inputs |= {name: TensorSpec(tensor="", dtype="float32", shape=()) for name, value in options if value == "input"}
    for name, spec in declared.items():
        shapes = [(2,), (1, 2)] if name == IMAGE_SHAPE else [(), (1,)]
        if name not in inputs or spec.shape not in shapes or spec.dtype in ("bool", "string"):
            known = ", ".join(f"{key} {item.describe()}" for key, item in inputs.items())
            raise UsageError(f"The {YOLO} graft has no use for the input {name} {spec.describe()}. It takes {known}.")
    return inputs | dict(declared)


def _by_head(anchors: Anchors, options: Yolo, heads: int) -> tuple[np.ndarray, np.ndarray]:
    """The anchors and `scale_xy` of each head, from the coarsest grid to the finest."""
    count, masks = len(anchors.sizes), options.masks or anchors.masks
    if masks is None and count % heads:
        raise UsageError(f"{count} anchors cannot be shared evenly among {heads} heads. Set the parameter masks.")
    masks = masks or np.arange(count).reshape(heads, -1).tolist()
    if (
        len(masks) != heads
        or len(set(map(len, masks))) != 1
        or not masks[0]
        or not 0 <= np.min(masks) <= np.max(masks) < count
    ):
        raise UsageError(f"The masks {masks} must be {heads} lists of one length, of anchor numbers below {count}.")
    sizes = np.array(anchors.sizes, np.float32)[masks]
    # Unless the recipe gives the order, the largest anchors go to the coarsest grid.
    order = np.arange(heads) if options.masks else np.argsort(-sizes.prod(2).mean(1), kind="stable")
    stretches = options.scale_xy or (
        np.array(anchors.scale_xy)[order].tolist() if anchors.scale_xy and not options.masks else 1
    )
    if isinstance(stretches, list) and len(stretches) != heads:
        raise UsageError(f"scale_xy must be one number, or one for each of the {heads} heads.")
    return sizes[order], np.full(heads, stretches, np.float32)


def _class_count(heads: Mapping[str, TensorSpec], anchors: int, given: int | None) -> int:
    classes = given
    for name, spec in heads.items():
        tail = (spec.shape or ())[3:]
        if None not in tail:
            channels = int(np.prod([size or 0 for size in tail]))
            classes = classes or max(channels // anchors - 5, 1)
            if channels != anchors * (5 + classes) or tail[:-1] not in ((), (anchors,)):
                raise UsageError(
                    f"The head {name} is {spec.describe()}, but {anchors} anchors and {classes} classes make "
                    f"{anchors} x (5 + {classes}) = {anchors * (5 + classes)} channels. Check the anchors and classes."
                )
    if classes is None:
        raise UsageError("The heads do not say how many channels they have. Pass --graft-param classes=N.")
    return classes
