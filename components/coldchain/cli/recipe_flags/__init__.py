"""The flags that make up a build recipe. Each module declares some as the parameters of `flags`, named like keys."""

import inspect
from typing import TYPE_CHECKING, Any

from coldchain.cli.recipe_flags import checking, grafting, source, targets

if TYPE_CHECKING:
    from coldchain.config.recipe import Recipe

RECIPE_FLAGS = {
    name: parameter
    for module in (source, grafting, checking, targets)
    for name, parameter in inspect.signature(module.flags).parameters.items()
}


def recipe_from_flags(flags: dict[str, Any]) -> "Recipe":
    """A recipe in which only the flags that were given are set, so that the others come from the settings."""
    from coldchain.config.recipe import Recipe

    unset = [name for name, value in flags.items() if value is None or value is False or value == []]
    return Recipe.of(**{name: value for name, value in flags.items() if name not in unset})
