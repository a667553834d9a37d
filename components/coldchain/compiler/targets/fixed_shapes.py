"""Inputs of unknown rank, for targets that need to know it. The probes say which rank is meant."""

from collections.abc import Mapping
from pathlib import Path

from coldchain.compiler.probe_file import Probe, read_inputs
from coldchain_registry.bundle import Contract, shape_fits

InputShapes = dict[str, tuple[int | None, ...]]


def shapes_to_try(reference: Path, contract: Contract, *, any_rank: bool) -> list[InputShapes]:
    """From the loosest to the tightest: nothing fixed, then ranks, then also the last size, which counts channels."""
    unknown = [name for name, spec in contract.inputs.items() if spec.shape is None]
    if not unknown:
        return [{}]
    probes = read_inputs(reference, contract)
    first = next(probes)  # the user's samples come first
    ranks: InputShapes = {name: (None,) * first.inputs[name].ndim for name in unknown}
    channels = {
        name: (*shape[1:], first.inputs[name].shape[-1]) if len(shape) > 1 else shape for name, shape in ranks.items()
    }
    return [*([{}] if any_rank else []), ranks, *([channels] if channels != ranks else [])]


def fits(probe: Probe, shapes: Mapping[str, tuple[int | None, ...]]) -> bool:
    return all(shape_fits(shape, probe.inputs[name].shape) for name, shape in shapes.items())
