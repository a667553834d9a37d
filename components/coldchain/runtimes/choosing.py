"""Which variant answers a call: a lower precision if that is allowed and suits this machine, then the exact ones."""

import json
import logging
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from coldchain.runtimes.arrays import Arrays, Json, Runner
from coldchain.runtimes.domain import OutsideDomain
from coldchain.runtimes.reproducing import require_reproduced

Opener = Callable[[str, ExitStack], Runner]
"""Loads the variant of that name, to be freed with the stack. It raises an error for one that cannot run here."""


class Choice(NamedTuple):
    variant: str
    run: Runner
    passed_over: dict[str, str]
    """Why each faster variant does not suit this machine."""


def open_first(bundle: Path, names: Sequence[str], opener: Opener, stack: ExitStack, approximate: bool) -> Choice:
    """Open the first of `names`, or with `approximate` a faster lower precision. The rest take what it declines."""
    openers, passed_over = [partial(opener, name, stack) for name in names], {}
    for name in _faster_approximations(bundle, names[0]) if approximate else ():
        with ExitStack() as trial:
            try:
                run = opener(name, trial)
                require_reproduced(bundle, name, run)
            except Exception as error:  # each runtime has exceptions of its own
                passed_over[name] = " ".join(str(error).split())
                logging.getLogger("coldchain").warning("Passing over the variant %s. %s", name, passed_over[name])
            else:
                stack.enter_context(trial.pop_all())
                return Choice(name, first_that_answers([partial(_same, run), *openers]), passed_over)
    if approximate:
        why = "suits this machine" if passed_over else "in the bundle is faster and within the accuracy budget"
        logging.getLogger("coldchain").warning("Running %s in float32, since no lower precision %s.", names[0], why)
    return Choice(names[0], first_that_answers(openers), passed_over)


def first_that_answers(openers: Sequence[Callable[[], Runner]]) -> Runner:
    """Call the first variant, and each later one if those before it decline. It is opened when first needed."""
    runners, lock = [openers[0]()], threading.Lock()

    def run(feed: Arrays) -> Arrays:
        for number in range(len(openers) - 1):
            with suppress(OutsideDomain):
                return runners[number](feed)
            with lock:
                if len(runners) == number + 1:
                    runners.append(openers[number + 1]())
        return runners[-1](feed)

    return run if openers[1:] else runners[0]


def _faster_approximations(bundle: Path, exact: str) -> list[str]:
    """The lower-precision variants that take every shape and beat the variant `exact`, fastest first."""
    variants = json.loads((bundle / "manifest.json").read_bytes())["variants"]

    def milliseconds(name: str) -> float:
        timing: Json | None = variants[name].get("timing")
        return timing["p50_ms"] if timing else math.inf

    lower = [
        name
        for name, item in variants.items()
        if item["precision"] != "float32" and item["target"] != "tfjs" and not item.get("input_shapes")
    ]
    return sorted((name for name in lower if milliseconds(name) < milliseconds(exact)), key=milliseconds)


def _same(run: Runner) -> Runner:
    return run
