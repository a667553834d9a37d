"""The page of `coldchain evaluate`."""

from itertools import chain
from pathlib import Path

from coldchain.config.evaluation import Measured
from coldchain.pages import write_page


def write_evaluation(measured: Measured, file: Path) -> None:
    values = [value for plots in measured.plots for value in chain(*plots.scatter)]
    low, high = min(values, default=0), max(values, default=1)
    span = (low, high if high > low else low + 1)
    write_page(file, "evaluation.html.j2", evaluation=measured.evaluation, plots=measured.plots, span=span)
