"""Records each stage's `predict` as a graph, so that a CPU can run it without importing torch.

Node names come from Python names, but only link the nodes of one graph: inputs are passed by position.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from combo_beam.model.backends.traced_graph import GraphNode, TracedGraph
from combo_beam.model.network import layers

_LAYER_OPERATIONS: dict[type, str] = {
    layers.Dense: "dense",
    layers.DilatedConv: "dilated_conv",
    layers.BiLstm: "bilstm",
    nn.Linear: "linear",
    nn.Embedding: "embedding",
}
"""The stored operation name of each layer type."""
_FUNCTION_OPERATIONS: dict[Callable[..., Any], str] = {
    layers.gather_vectors: "take_words",
    layers.quantize_activations: "to_steps",
    layers.compute_pair_scores: "pair_scores",
    layers.unflatten_groups: "in_groups",
    operator.add: "add",
    operator.getitem: "getitem",
    operator.matmul: "matmul",
    operator.mul: "mul",
    torch.cat: "cat",
}
"""The stored operation name of each function. Tensor methods are stored under torch's names."""


class _StageTracer(fx.Tracer):
    traced_func_name = "predict"

    def is_leaf_module(self, module: nn.Module, qualified_name: str) -> bool:
        return type(module) in _LAYER_OPERATIONS or isinstance(module, nn.Dropout)


def trace_network(network: nn.Module) -> dict[str, TracedGraph]:
    """Traces each child of `network` that has a `predict` method.

    Returns:
        The graph of each stage, by the child's name.

    Raises:
        NotImplementedError: A stage passes keyword arguments, or calls a function with no stored name.
    """
    stages = {name: stage for name, stage in network.named_children() if hasattr(stage, "predict")}
    return {name: _trace_stage(name, stage) for name, stage in stages.items()}


def _trace_stage(stage_name: str, stage: nn.Module) -> TracedGraph:
    fx_graph = _StageTracer(autowrap_functions=layers.TRACER_LEAF_FUNCTIONS).trace(stage)
    graph = TracedGraph(inputs=[], nodes=[], outputs=[])
    for node in fx_graph.nodes:
        if node.kwargs:
            raise NotImplementedError(
                f"stage {stage_name!r}: node {node.name!r} has the keyword arguments {list(node.kwargs)}; "
                "expected only positional arguments"
            )
        if node.op == "placeholder":
            graph.inputs.append(node.name)
        elif node.op == "output":
            graph.outputs.extend(_serialize_argument(node.args[0]))
        else:
            operation, arguments = _resolve_operation(stage_name, stage, node)
            graph.nodes.append(GraphNode(output_name=node.name, operation=operation, arguments=arguments))
    return graph


def _resolve_operation(stage_name: str, stage: nn.Module, node: Any) -> tuple[str, list[Any]]:
    """Returns the stored operation name and arguments of the fx `node`."""
    arguments = _serialize_argument(node.args)
    if node.op == "get_attr":
        return "weights", [f"{stage_name}.{node.target}"]
    if node.op == "call_module":
        operation = _LAYER_OPERATIONS.get(type(stage.get_submodule(node.target)))
        if operation is None:  # The module is a dropout layer.
            return "identity", arguments
        return operation, [f"{stage_name}.{node.target}", *arguments]
    if node.op == "call_method":
        return node.target, arguments
    if node.target in _FUNCTION_OPERATIONS:
        return _FUNCTION_OPERATIONS[node.target], arguments
    raise NotImplementedError(
        f"stage {stage_name!r}: {node.target} has no stored operation name in _FUNCTION_OPERATIONS"
    )


def _serialize_argument(argument: Any) -> Any:
    """Returns `argument` with each fx node replaced by its name, and each tuple by a list."""
    if isinstance(argument, list | tuple):
        return [_serialize_argument(element) for element in argument]
    return argument.name if isinstance(argument, fx.Node) else argument
