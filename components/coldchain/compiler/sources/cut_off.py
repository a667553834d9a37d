"""What a cut leaves in use, so that an input which it has cut off drops out of the contract."""

from collections.abc import Iterable, Mapping

from coldchain.compiler.graph.model import Body
from coldchain.compiler.graph.node import Node, Tensor, op_def
from coldchain_registry.bundle import TensorSpec


def needed_tensors(body: Body, outputs: Iterable[TensorSpec], fed: set[Tensor], *, waiting: bool = True) -> set[Tensor]:
    """The tensors that computing `outputs` reads, stopping at those that are fed. `waiting` follows control inputs."""
    wanted = {Tensor.parse(spec.tensor) for spec in outputs}

    def edges(node: Node) -> list[str]:
        wanted.update(node.inputs)
        return [*(tensor.node for tensor in node.inputs if tensor not in fed), *(node.after if waiting else ())]

    body.ancestors([tensor.node for tensor in wanted - fed], edges)
    return wanted


def without_superseded(body: Body, inputs: Mapping[str, TensorSpec], needed: set[Tensor]) -> dict[str, TensorSpec]:
    """Leave out an input that only leads to another, as when a cut is added to flags that name the model's inputs."""
    tensors = {name: Tensor.parse(spec.tensor) for name, spec in inputs.items()}
    earlier = body.ancestors(x.node for tensor in tensors.values() for x in body.nodes[tensor.node].inputs)
    return {name: inputs[name] for name, tensor in tensors.items() if tensor in needed or tensor.node not in earlier}


def drop_waits_before_cut(body: Body, outputs: Iterable[TensorSpec], fed: set[Tensor]) -> None:
    """TensorFlow has outputs wait for every lookup and assertion, which would keep an input that was cut off in use.

    Those waits stay if that input may decide a branch, or be written anywhere.
    """
    unread = {x for x in fed - needed_tensors(body, outputs, fed, waiting=False) if not body.nodes[x.node].inputs}
    readers, cuts = body.consumers(), fed - unread

    def following(node: Node) -> list[str]:
        return [
            other.name for other in readers[node.name] for x in other.inputs if x.node == node.name and x not in cuts
        ]

    cut_off = body.ancestors((tensor.node for tensor in unread), following)
    if not any(_has_effect(body, body.nodes[name]) for name in cut_off):
        for node in body:
            node.after = [name for name in node.after if name not in cut_off]


def _has_effect(body: Body, node: Node) -> bool:
    if (definition := op_def(node.op)) is None or node.op.endswith("Switch"):
        return True
    takes_handle = any(op_def(body.nodes[x.node].op) and body.dtype(x).name == "resource" for x in node.inputs)
    takes_state = takes_handle or any(argument.is_ref for argument in definition.input_arg)
    return takes_state and not node.op.startswith(("LookupTableFind", "ResourceGather"))
