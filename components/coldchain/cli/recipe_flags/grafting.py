"""Flags that add pre- and post-processing."""

from typing import Annotated

from typer import Option

_FUNCTION, _INPUT, _PARAMETER = "FILE.py:FUNCTION", "NAME=DTYPE[DIMS]", "NAME=VALUE"


def flags(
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
) -> None: ...
