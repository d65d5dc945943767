"""The serializable computation graph that results from tracing one stage of the network."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class GraphNode:
    """One operation, whose result later nodes refer to as `output_name`."""

    output_name: str
    operation: str
    arguments: list[Any]
    """Constants, and names of inputs or earlier results. A layer's first argument is its weight prefix."""


@dataclass(frozen=True)
class TracedGraph:
    """A stage's input names, its nodes in topological order, and its output names."""

    inputs: list[str]
    nodes: list[GraphNode]
    outputs: list[str]
