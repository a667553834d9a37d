"""Flags that say which variants to write, and how to time them."""

from typing import Annotated

from typer import Option


def flags(
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="NAME", help="onnx, litert, openvino, tfjs, or auto for all that work. Repeatable."),
    ] = None,
    precisions: Annotated[
        list[str] | None,
        Option("--precision", metavar="NAME", help="Also write float16, int8-dynamic or int8. Repeatable."),
    ] = None,
    accuracy_budget: Annotated[
        float | None, Option(metavar="SHARE", help="The error allowed at a lower precision; 0.05 if not given.")
    ] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Time the variants on N rows; 1 if not given.")] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Time the variants on N threads; 1 if not given.")] = None,
    litert_tf_ops: Annotated[
        bool, Option("--litert-tf-ops", help="Let LiteRT use TensorFlow ops where it has no builtin.")
    ] = False,
) -> None: ...
