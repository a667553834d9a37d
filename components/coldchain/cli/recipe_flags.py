"""The flags that make up a build recipe. They are the parameters of `_flags`, named like the recipe's keys."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from coldchain.config.recipe import Recipe

_FUNCTION, _INPUT, _PARAMETER = "FILE.py:FUNCTION", "NAME=DTYPE[DIMS]", "NAME=VALUE"


def _flags(
    # Which part of a source to freeze, and how to open it.
    signature: Annotated[str | None, Option(metavar="KEY", help="Signature of a SavedModel or Hub module.")] = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Tag of its meta graph. Repeatable.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="[NAME=]TENSOR", help="Start the graph here. Repeatable.")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="[NAME=]TENSOR", help="End the graph here. Repeatable.")
    ] = None,
    pins: Annotated[
        list[str] | None, Option("--pin", metavar="TENSOR=VALUE", help="Make a tensor constant. Repeatable.")
    ] = None,
    custom_objects: Annotated[Path | None, Option(help="A Python file with a CUSTOM_OBJECTS dict.")] = None,
    trust_source: Annotated[bool, Option("--trust-source", help="Allow code stored in the model to run.")] = False,
    source_env: Annotated[
        str | None, Option(metavar="logged|PYTHON", help="Load and run the source where it was trained.")
    ] = None,
    unwrap: Annotated[
        str | None, Option(metavar="ARTIFACT", help="Of an MLflow wrapper, export this network without the code.")
    ] = None,
    explicit_state: Annotated[bool, Option("--explicit-state", help="Turn state into inputs and outputs.")] = False,
    no_optimize: Annotated[bool, Option("--no-optimize", help="Freeze only.")] = False,
    # Pre- and post-processing.
    graft: Annotated[str | None, Option(metavar=_FUNCTION, help="Post-processing to add; or yolo.")] = None,
    graft_inputs: Annotated[
        list[str] | None, Option("--graft-input", metavar=_INPUT, help="A new input for it. Repeatable.")
    ] = None,
    graft_params: Annotated[
        list[str] | None, Option("--graft-param", metavar=_PARAMETER, help="A keyword argument for it. Repeatable.")
    ] = None,
    anchors: Annotated[
        str | None, Option(metavar="FILE|W,H,...", help="For --graft yolo: the anchors, in input pixels.")
    ] = None,
    pre_graft: Annotated[str | None, Option(metavar=_FUNCTION, help="Pre-processing to add.")] = None,
    pre_graft_inputs: Annotated[
        list[str] | None, Option("--pre-graft-input", metavar=_INPUT, help="A new input for it. Repeatable.")
    ] = None,
    pre_graft_params: Annotated[
        list[str] | None, Option("--pre-graft-param", metavar=_PARAMETER, help="A keyword argument for it. Repeatable.")
    ] = None,
    # What to check on, and how strictly.
    samples: Annotated[Path | None, Option(help="Real inputs: .npz, .npy, .csv or a folder of images.")] = None,
    pixel_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Black and white, when sample images feed a float input.")
    ] = None,
    publish_samples: Annotated[bool, Option("--publish-samples", help="Put the samples into the bundle.")] = False,
    tolerances: Annotated[
        list[str] | None,
        Option("--tolerance", metavar="[OUTPUT=]NUMBER", help="Error allowed, as a share of the scale. Repeatable."),
    ] = None,
    # Which variants to write, and how to time them.
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="NAME", help="onnx, litert, openvino, tfjs, savedmodel, or auto. Repeatable."),
    ] = None,
    precisions: Annotated[
        list[str] | None,
        Option(
            "--precision",
            metavar="NAME",
            help="auto for the fastest within the budget; or float16, bfloat16, int8-weights, int8-dynamic, int8.",
        ),
    ] = None,
    accuracy_budget: Annotated[
        float | None, Option(metavar="SHARE", help="The error allowed at a lower precision; 0.05 if not given.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="The samples' labels. The budget is then in the task's metric.")
    ] = None,
    label_output: Annotated[
        str | None, Option(metavar="OUTPUT", help="Of several outputs, the one that predicts the labels.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="accuracy, roc_auc or mae; accuracy or mae if not given.")
    ] = None,
    search_seconds: Annotated[
        float | None, Option(metavar="N", help="The time for finding lower precisions; 600 if not given.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Decides which samples calibrate and which choose.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Time the variants on N rows; 1 if not given.")] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Time the variants on N threads; 1 if not given.")] = None,
    litert_tf_ops: Annotated[
        bool, Option("--litert-tf-ops", help="Let LiteRT use TensorFlow ops where it has no builtin.")
    ] = False,
    split: Annotated[
        bool, Option("--split", help="Keep preprocessing that a target lacks in TensorFlow, in front of its file.")
    ] = False,
    serve: Annotated[
        str | None, Option(metavar="VARIANT", help="The variant that MLflow serves, or fastest; graphdef if not given.")
    ] = None,
) -> None: ...


RECIPE_FLAGS = inspect.signature(_flags).parameters


def recipe_from_flags(flags: dict[str, Any]) -> "Recipe":
    """A recipe in which only the flags that were given are set, so that the others come from the settings."""
    from coldchain.config.recipe import Recipe

    unset = [name for name, value in flags.items() if value is None or value is False or value == []]
    return Recipe.of(**{name: value for name, value in flags.items() if name not in unset})
