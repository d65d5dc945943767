"""Converts enhanced graphs between the forms with and without empty nodes.

In the collapsed form, a path through empty nodes is one arc with the joined labels, as in `2:conj:and>obj`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import Array, repeat_string, scatter_strings
from combo_beam.corpus.sentence_batch import SentenceBatch

EMPTY_NODE_SEPARATOR = ">"
_MAX_EMPTY_NODES_PER_PATH = 4

Arc = tuple[str, str]
"""The id of the head, and the label."""


def parse_deps(deps: str) -> list[Arc]:
    """Returns the arcs in `deps`, a value of the DEPS column."""
    return [] if deps == "_" else [arc.partition(":")[::2] for arc in deps.split("|")]


def parse_empty_node_deps(lines: str) -> dict[str, str]:
    """Returns the DEPS of each empty node by id. `lines` are their newline-terminated CoNLL-U lines."""
    return {fields[0]: fields[8] for fields in (line.split("\t") for line in lines.split("\n")[:-1])}


def collapse_empty_nodes(sentences: SentenceBatch) -> SentenceBatch:
    """Returns `sentences` without empty nodes, and with each path through them as a single arc."""
    words = sentences.words
    has_nodes = pc.or_(pc.not_equal(words["nodes_before"], ""), pc.not_equal(words["nodes_after"], ""))
    deps: dict[int, str] = {}
    for start, stop in _iter_matching_spans(has_nodes, sentences.offsets):
        sentence = words[start:stop].to_pydict()
        lines = "".join(sentence["nodes_before"] + sentence["nodes_after"])
        nodes = {
            node_id: parse_deps(node_deps) for node_id, node_deps in parse_empty_node_deps(lines).items()
        }
        for word_index, word_deps in enumerate(sentence["deps"], start):
            deps[word_index] = _format_deps(_iter_collapsed_arcs(parse_deps(word_deps), nodes, ()))
    return _replace_graphs(sentences, deps, {})


def restore_empty_nodes(sentences: SentenceBatch) -> SentenceBatch:
    """Returns `sentences` with collapsed arcs expanded into empty nodes, which replace existing ones."""
    deps: dict[int, str] = {}
    lines: dict[int, str] = {}
    has_path = pc.match_substring(sentences.words["deps"], EMPTY_NODE_SEPARATOR)
    for start, stop in _iter_matching_spans(has_path, sentences.offsets):
        sentence_deps, node_lines = _restore_sentence(sentences.words["deps"][start:stop].to_pylist())
        deps.update(enumerate(sentence_deps, start))
        lines.update((start + word_index, text) for word_index, text in node_lines.items())
    return _replace_graphs(sentences, deps, lines)


def _iter_matching_spans(word_mask: pa.Array, offsets: Array) -> Iterator[tuple[int, int]]:
    """Yields the start and stop word index of each sentence in which `word_mask` has a True entry."""
    for stop in np.unique(np.searchsorted(offsets, pc.indices_nonzero(word_mask).to_numpy(), "right")):
        yield int(offsets[stop - 1]), int(offsets[stop])


def _replace_graphs(sentences: SentenceBatch, deps: dict[int, str], lines: dict[int, str]) -> SentenceBatch:
    word_count = len(sentences.words)
    return sentences.with_word_columns(
        {
            "deps": pc.coalesce(scatter_strings(deps, word_count, None), sentences.words["deps"]),
            "nodes_before": repeat_string("", word_count),
            "nodes_after": scatter_strings(lines, word_count),
        }
    )


def _format_deps(arcs: Iterable[Arc]) -> str:
    ordered = sorted(set(arcs), key=lambda arc: (list(map(int, arc[0].split("."))), arc[1]))
    return "|".join(map(":".join, ordered)) or "_"


def _iter_collapsed_arcs(
    arcs: list[Arc], nodes: dict[str, list[Arc]], visited: tuple[str, ...]
) -> Iterator[Arc]:
    for head, label in arcs:
        if head not in nodes:
            yield head, label
        elif head not in visited and len(visited) < _MAX_EMPTY_NODES_PER_PATH:
            for source_id, labels in _iter_collapsed_arcs(nodes[head], nodes, (*visited, head)):
                yield source_id, f"{labels}{EMPTY_NODE_SEPARATOR}{label}"


def _restore_sentence(deps: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """Returns the DEPS of each word, and by word index the lines of the empty nodes after the word."""
    # An empty node is identified by the path to it: a head id followed by labels.
    paths = [
        [(head, *label.split(EMPTY_NODE_SEPARATOR)) for head, label in parse_deps(word_deps)]
        for word_deps in deps
    ]
    continuations_by_prefix: dict[tuple[str, ...], set[tuple[int, tuple[str, ...]]]] = defaultdict(set)
    for word_index, word_paths in enumerate(paths):
        for path in word_paths:
            for length in range(2, len(path)):
                continuations_by_prefix[path[:length]].add((word_index, path[length:]))

    # Prefixes with the same set of continuations are one node with several heads.
    node_ids: dict[frozenset[tuple[int, tuple[str, ...]]], str] = {}
    node_counts: Counter[int] = Counter()
    for continuations in map(frozenset, continuations_by_prefix.values()):
        if continuations not in node_ids:
            word_index = min(continuations)[0]
            node_counts[word_index] += 1
            node_ids[continuations] = f"{word_index + 1}.{node_counts[word_index]}"

    def get_last_arc(path: tuple[str, ...]) -> Arc:
        return path[0] if len(path) == 2 else node_ids[frozenset(continuations_by_prefix[path[:-1]])], path[
            -1
        ]

    lines: dict[int, str] = defaultdict(str)
    for continuations, node_id in node_ids.items():
        arcs = [
            get_last_arc(path)
            for path, other_continuations in continuations_by_prefix.items()
            if other_continuations == continuations
        ]
        lines[min(continuations)[0]] += "\t".join([node_id, *"_" * 7, _format_deps(arcs), "_"]) + "\n"
    return [_format_deps(map(get_last_arc, word_paths)) for word_paths in paths], lines
