"""The flags that make up a build recipe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from coldchain.recipe import Recipe

Many = list[str] | None


def recipe_from_flags(
    signature: Annotated[str | None, Option(metavar="KEY", help="Signature of a SavedModel or Hub module.")] = None,
    tags: Annotated[Many, Option("--tag", metavar="TAG", help="Tag of its meta graph. Repeatable.")] = None,
    inputs: Annotated[
        Many, Option("--input", metavar="[NAME=]TENSOR", help="Start the graph here. Repeatable.")
    ] = None,
    outputs: Annotated[
        Many, Option("--output", metavar="[NAME=]TENSOR", help="End the graph here. Repeatable.")
    ] = None,
    pins: Annotated[Many, Option("--pin", metavar="TENSOR=VALUE", help="Make a tensor constant. Repeatable.")] = None,
    samples: Annotated[Path | None, Option(help="Real inputs: .npz, .npy, .csv or a folder of images.")] = None,
    custom_objects: Annotated[Path | None, Option(help="A Python file with a CUSTOM_OBJECTS dict.")] = None,
    trust_source: Annotated[bool, Option("--trust-source", help="Allow code stored in the model to run.")] = False,
    explicit_state: Annotated[bool, Option("--explicit-state", help="Turn state into inputs and outputs.")] = False,
    targets: Annotated[Many, Option("--target", metavar="NAME", help="A format to write. Repeatable.")] = None,
    no_optimize: Annotated[bool, Option("--no-optimize", help="Freeze only.")] = False,
) -> "Recipe":
    """A recipe in which only the flags that were given are set, so that the others come from the settings."""
    given = {
        name: value for name, value in locals().items() if value is not None and value is not False and value != []
    }
    from coldchain.recipe import Recipe

    return Recipe.of(**given)
