"""Validates a treebank before training, and reports errors by file and line."""

import re
from collections.abc import Iterator, Sequence

from combo_beam.corpus.empty_nodes import parse_deps, parse_empty_node_deps
from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.records import PretokenizedSentence

_MAX_REPORTED_ERRORS = 5
_LABEL_PATTERN = re.compile(r"[^\s{}]+")


def check_treebank(sentences: Sequence[PretokenizedSentence]) -> None:
    """Raises `UsageError` if any of `sentences` has invalid FEATS, HEAD, DEPREL or DEPS values."""
    errors = []
    for sentence in sentences:
        if message := next(_iter_sentence_errors(sentence), None):
            errors.append((sentence, message))
    raise_validation_errors(errors)


def raise_validation_errors(errors: Sequence[tuple[PretokenizedSentence, str]]) -> None:
    """Raises `UsageError` if `errors`, pairs of a sentence and a message, is not empty.

    The first few errors are listed, each with the file and the first line of its sentence.
    """
    if not errors:
        return
    messages = [
        f"{sentence.origin.source}, line {sentence.line}: {message}"
        for sentence, message in errors[:_MAX_REPORTED_ERRORS]
    ]
    if len(errors) > _MAX_REPORTED_ERRORS:
        messages.append(f"and {len(errors) - _MAX_REPORTED_ERRORS:,} more sentences")
    raise UsageError("; ".join(messages))


def _iter_sentence_errors(sentence: PretokenizedSentence) -> Iterator[str]:
    feats_column, head_column, deprel_column, deps_column = sentence.columns[4:8]
    for word_id, feats in enumerate(feats_column, 1):
        if feats != "_" and not all(all(feature.split("=", 1)) for feature in feats.split("|")):
            yield f"word {word_id} has malformed FEATS {feats[:40]!r}: a feature name or value is empty"
    if set(head_column) != {"_"}:
        yield from _iter_tree_errors(head_column, deprel_column)
    if set(deps_column) != {"_"}:
        yield from _iter_graph_errors(deps_column, "".join(sentence.empty_nodes.values()))


def _iter_tree_errors(head_column: Sequence[str], labels: Sequence[str]) -> Iterator[str]:
    if "_" in head_column:
        yield f"word {head_column.index('_') + 1} has no HEAD, but other words in the sentence have one"
        return
    heads = [0, *map(int, head_column)]
    root_count = head_column.count("0")
    if root_count != 1:
        yield f"expected exactly one word with HEAD 0, got {root_count}"
    reached_from = [-1] + [0] * len(head_column)
    for start_id in range(1, len(heads)):
        word_id = start_id
        while not reached_from[word_id]:
            reached_from[word_id] = start_id
            word_id = heads[word_id]
        if reached_from[word_id] == start_id:
            yield f"the HEAD column has a cycle through word {word_id}"
    for word_id, label in enumerate(labels, 1):
        if not _LABEL_PATTERN.fullmatch(label) or (label == "_" and set(labels) != {"_"}):
            yield (
                f"word {word_id} has invalid DEPREL {label[:40]!r}: "
                "expected a relation label without whitespace or braces"
            )


def _iter_graph_errors(deps_column: Sequence[str], empty_node_lines: str) -> Iterator[str]:
    deps_by_node = {str(word_id): deps for word_id, deps in enumerate(deps_column, 1)}
    deps_by_node |= parse_empty_node_deps(empty_node_lines)
    for node_id, deps in deps_by_node.items():
        for head, label in parse_deps(deps):
            if not _LABEL_PATTERN.fullmatch(label) or (head not in deps_by_node and head != "0"):
                yield f"word {node_id} has invalid DEPS {deps[:40]!r}: missing label or unknown head"
