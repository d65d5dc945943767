"""Extracts a treebank's gold enhanced arcs, and generalizes their labels to templates."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import Array, to_string_array
from combo_beam.corpus.empty_nodes import EMPTY_NODE_SEPARATOR, collapse_empty_nodes, parse_deps
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.enhanced.label_templates import (
    NO_MARKER,
    SUBTYPE_PLACEHOLDERS,
    fill_template,
    find_markers,
    find_placeholder_index,
    get_subtype,
    make_marker_key,
)
from combo_beam.model.enhanced.trees import EDGE_DOWN, ROOT, TreeBatch, to_flat_heads
from combo_beam.model.inference.features import has_column
from combo_beam.model.vocabulary import Vocabulary

LabeledArcs = Iterable[tuple[int, int, str]]
"""The word index, path ID and label of each arc."""


class GoldGraphs(ABC):
    """The gold enhanced graphs of a treebank, with empty nodes collapsed.

    Args:
        treebank: The gold sentences. Those without HEAD, DEPREL or DEPS contribute no arcs.
        labels: The DEPREL classes, with the root label first.
    """

    def __init__(self, treebank: SentenceBatch, labels: Sequence[str]) -> None:
        words = collapse_empty_nodes(treebank).words
        lengths = treebank.lengths
        is_annotated = np.logical_and.reduce(
            [has_column(treebank, name) for name in ("head", "deprel", "deps")]
        )
        self._has_graph = np.repeat(is_annotated, lengths)
        self._forms = words["form"].to_pylist()
        self._lemmas = words["lemma"].to_pylist()
        self._trees = TreeBatch(
            to_flat_heads(words["head"].fill_null(0).to_numpy(), lengths),
            pc.index_in(words["deprel"], to_string_array(labels)).fill_null(0).to_numpy().astype(np.int64),
            labels,
        )
        self._markers = find_markers(self._trees).tolist()
        self._arcs: dict[tuple[int, int], str] = {}
        sentence_starts = np.repeat(treebank.offsets[:-1], lengths).tolist()
        for word, deps in enumerate(pc.if_else(pa.array(self._has_graph), words["deps"], "_").to_pylist()):
            # Of several arcs between two words, the one through the fewest empty nodes is stored last.
            for head, label in sorted(parse_deps(deps), key=lambda arc: -arc[1].count(EMPTY_NODE_SEPARATOR)):
                head_index = ROOT if head == "0" else sentence_starts[word] + int(head) - 1
                self._arcs[word, head_index] = label

    @abstractmethod
    def collect_label_templates(self) -> tuple[dict[str, dict[str, int]], dict[str, str]]:
        """Returns a vocabulary's `tree_paths` (template counts by path) and `subtypes` (by marker key)."""

    @abstractmethod
    def build_candidate_arcs(self, vocabulary: Vocabulary) -> Array:
        """Returns the arcs on which the label classifier is trained, sorted by word.

        The result is int64 `[4, candidate_count]`. Its rows are the word index, the head index, and the IDs
        of the path and the gold template in `vocabulary`.
        """

    def _count_templates(
        self, arcs: LabeledArcs, path_names: Sequence[str], subtypes: Mapping[str, str]
    ) -> tuple[dict[str, Counter[str]], Counter[str]]:
        """Returns the template counts for each path, and the total count of each template."""
        counts: Counter[tuple[str, str, bool]] = Counter()
        for word, path_id, label in arcs:
            # The markers of a relative clause's antecedent do not belong to its arc into the clause.
            uses_markers = not path_names[path_id].startswith(EDGE_DOWN)
            template = self._make_template(word, label, subtypes) if uses_markers and label else label
            is_unmarked = uses_markers and not any(self._get_marker_key(word, slot) for slot in (0, 1))
            counts[path_names[path_id], template, is_unmarked] += 1

        total_counts: Counter[str] = Counter()
        for (_, template, _), count in counts.items():
            total_counts[template] += count
        # Without a marker, `obl:{case}` expands to `obl`, so the two are merged into one class.
        template_by_bare_label = {
            fill_template(template, ""): template
            for template, _ in reversed(total_counts.most_common())
            if find_placeholder_index(template) >= 0
        }
        counts_by_path: dict[str, Counter[str]] = defaultdict(Counter)
        for (path_name, template, is_unmarked), count in counts.items():
            merged_template = template_by_bare_label.get(template, template) if is_unmarked else template
            counts_by_path[path_name][merged_template] += count
        return counts_by_path, total_counts

    def _encode_arc_labels(self, arcs: LabeledArcs, vocabulary: Vocabulary, unknown_id: int) -> Array:
        """Returns each arc's template ID (int64 `[arc_count]`), or `unknown_id` if no template matches."""
        path_templates = list(vocabulary.tree_paths.values())
        template_ids = {template: index for index, template in enumerate(vocabulary.templates)}

        @cache
        def find_template_id(path_id: int, label: str, marker_keys: tuple[str, str]) -> int:
            for template in path_templates[path_id]:
                subtype = get_subtype(marker_keys[find_placeholder_index(template)], vocabulary.subtypes)
                if fill_template(template, subtype) == label:
                    return template_ids[template]
            return unknown_id

        labels = [
            find_template_id(path_id, label, (self._get_marker_key(word, 0), self._get_marker_key(word, 1)))
            for word, path_id, label in arcs
        ]
        return np.array(labels, np.int64)

    def _get_marker_key(self, word: int, slot: int) -> str:
        markers = self._markers[word][slot]
        if markers[-1] == NO_MARKER:
            return ""
        return make_marker_key(self._forms[index] for index in markers if index != NO_MARKER)

    def _collect_subtypes(self) -> dict[str, str]:
        """Maps each marker key to the most frequent subtype that consists of the markers' forms or lemmas."""
        counts: Counter[tuple[str, str]] = Counter()
        for (word, _), label in self._arcs.items():
            if ":" in label:
                slot = _get_marker_slot(label)
                markers = [index for index in self._markers[word][slot] if index != NO_MARKER]
                marker_strings = {
                    column[index].lower() for index in markers for column in (self._forms, self._lemmas)
                }
                for subtype in label.rpartition(EMPTY_NODE_SEPARATOR)[2].split(":")[1:]:
                    if marker_strings.issuperset(subtype.split("_")):
                        counts[self._get_marker_key(word, slot), subtype] += 1
        return dict(pair for pair, _ in reversed(counts.most_common()))

    def _make_template(self, word: int, label: str, subtypes: Mapping[str, str]) -> str:
        """Replaces the subtype in `label` that the markers of `word` determine with a placeholder."""
        slot = _get_marker_slot(label)
        subtype = subtypes.get(self._get_marker_key(word, slot))
        prefix, separator, relation = label.rpartition(EMPTY_NODE_SEPARATOR)
        if subtype is None or f":{subtype}:" not in f"{relation}:":
            return label
        template = f"{relation}:".replace(f":{subtype}:", f"{SUBTYPE_PLACEHOLDERS[slot]}:", 1)[:-1]
        return prefix + separator + template


def _get_marker_slot(label: str) -> int:
    """Returns the index into `SUBTYPE_PLACEHOLDERS` for `label`: 1 for a conjunct, and otherwise 0."""
    return int(label.rpartition(EMPTY_NODE_SEPARATOR)[2].startswith("conj"))
