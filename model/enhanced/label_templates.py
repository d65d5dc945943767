"""Label templates of enhanced arcs, such as `obl:{case}`: their priors, subtypes and DEPS output."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from combo_beam.corpus.arrays import (
    Array,
    concat_strings,
    find_unique_rows,
    lengths_to_offsets,
    to_string_array,
)
from combo_beam.model.config import MASKED_LOGIT
from combo_beam.model.enhanced.trees import ROOT, TreeBatch
from combo_beam.model.jit import LazyJit
from combo_beam.model.vocabulary import Vocabulary

SUBTYPE_PLACEHOLDERS = (":{case}", ":{cc}")
NO_MARKER = -1
_MAX_MARKER_COUNT = 3
_VALID_SUBTYPE = regex.compile(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]{1,30}")

PATH_TO_WORD, PATH_TO_ROOT = "any word", "the root"
"""The only tree paths, in this order, of a seq2seq model, which decodes arcs independently of the tree."""


def find_markers(trees: TreeBatch) -> Array:
    """Finds the case markers and the coordinating conjunctions of each word in `trees`.

    Returns:
        int64 `[word_count, 2, 3]`. For each word and each of `SUBTYPE_PLACEHOLDERS`, it holds the indices of
        the last three marker words, left-padded with NO_MARKER.
    """
    placeholder_indices = np.where(
        trees.has_relation("case", "mark"), 0, np.where(trees.has_relation("cc"), 1, -1)
    )
    return _collect_markers(
        trees.heads, placeholder_indices, trees.has_relation("fixed"), trees.has_relation("conj")
    )


def make_marker_key(forms: Iterable[str]) -> str:
    """Returns the key in `Vocabulary.subtypes` for the marker words `forms`."""
    return " ".join(forms).lower()


def get_subtype(key: str, subtypes: Mapping[str, str]) -> str:
    """Looks up the label subtype of a sequence of markers.

    Args:
        key: The result of `make_marker_key`.
        subtypes: The treebank's subtype for each key.

    Returns:
        The subtype of `key`, or else that of its last marker. If both are unknown, the last marker itself if
        it is valid in a label, and otherwise "".
    """
    last_marker = key.rpartition(" ")[2]
    return (
        subtypes.get(key)
        or subtypes.get(last_marker)
        or (last_marker if _VALID_SUBTYPE.fullmatch(last_marker) else "")
    )


def find_placeholder_index(template: str) -> int:
    """Returns the index in `SUBTYPE_PLACEHOLDERS` of the placeholder in `template`, or -1 if it has none."""
    return next(
        (index for index, placeholder in enumerate(SUBTYPE_PLACEHOLDERS) if placeholder in template), -1
    )


def fill_template(template: str, subtype: str) -> str:
    """Returns `template` with its placeholder replaced by `subtype`, or removed if `subtype` is empty."""
    placeholder = SUBTYPE_PLACEHOLDERS[find_placeholder_index(template)]
    return template.replace(placeholder, f":{subtype}" if subtype else "")


@partial(LazyJit, max_interpreted_size=5_000)
def _collect_markers(heads: Array, placeholder_indices: Array, is_fixed: Array, is_conjunct: Array) -> Array:
    markers = np.full((len(heads), 2, _MAX_MARKER_COUNT), NO_MARKER)
    for word in range(len(heads)):
        marker = heads[word] if is_fixed[word] and heads[word] != ROOT else word
        if placeholder_indices[marker] >= 0 and heads[marker] != ROOT:
            head_markers = markers[heads[marker], placeholder_indices[marker]]
            for position in range(_MAX_MARKER_COUNT - 1):
                head_markers[position] = head_markers[position + 1]
            head_markers[-1] = word

    # A conjunct inherits a missing conjunction from the next conjunct, and a case marker from the first one.
    next_conjunct = np.full(len(heads) + 1, -1)
    for word in range(len(heads) - 1, -1, -1):
        if is_conjunct[word]:
            if markers[word, 1, -1] == NO_MARKER and next_conjunct[heads[word]] >= 0:
                for position in range(_MAX_MARKER_COUNT):
                    markers[word, 1, position] = markers[next_conjunct[heads[word]], 1, position]
            next_conjunct[heads[word]] = word
    for word in range(len(heads)):
        if is_conjunct[word] and markers[word, 0, -1] == NO_MARKER and heads[word] != ROOT:
            for position in range(_MAX_MARKER_COUNT):
                markers[word, 0, position] = markers[heads[word], 0, position]
    return markers


def compute_template_log_priors(vocabulary: Vocabulary) -> Array:
    """Computes the log relative frequency of each template on each tree path of `vocabulary`.

    Returns:
        float32 `[path_count, template_count]`, to be added to the network's logits. A template that never
        occurred on a path has MASKED_LOGIT.
    """
    template_ids = {template: index for index, template in enumerate(vocabulary.templates)}
    log_priors = np.full((len(vocabulary.tree_paths), len(template_ids)), MASKED_LOGIT, np.float32)
    for path_id, counts in enumerate(vocabulary.tree_paths.values()):
        frequencies = np.array(list(counts.values())) / sum(counts.values())
        log_priors[path_id, [template_ids[template] for template in counts]] = np.log(frequencies)
    return log_priors


class DepsWriter:
    """Formats enhanced arcs as the DEPS column.

    Args:
        vocabulary: Provides the templates, the basic relations and the subtypes.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._subtypes = vocabulary.subtypes
        self._templates = [*vocabulary.templates, *vocabulary.deprel]
        self._placeholder_indices = np.array(
            [find_placeholder_index(template) for template in self._templates]
        )

    def __call__(
        self, arcs: Array, trees: TreeBatch, word_ids: Array, forms: list[str], form_ids: Array
    ) -> pa.Array:
        """Fills in the subtypes and joins the arcs of each word, sorted by head.

        Args:
            arcs: Integer `[3, arc_count]`: the word index, the head index or ROOT, and the template ID.
            trees: The basic trees, which determine the markers.
            word_ids: Integer `[word_count]`, the CoNLL-U ID of each word.
            forms: The distinct forms.
            form_ids: Integer `[word_count]`, indices into `forms`.

        Returns:
            string `[word_count]`. Empty nodes remain collapsed into label paths.
        """
        word_ids = np.append(word_ids, 0)  # ROOT indexes the last element.
        order = np.argsort(arcs[0] * (word_ids.max() + 1) + word_ids[arcs[1]], kind="stable")
        words, heads, template_ids = arcs[:, order]
        labels = list(self._templates)
        label_ids = template_ids.copy()

        subtyped_arcs = np.flatnonzero(self._placeholder_indices[template_ids] >= 0)
        if len(subtyped_arcs):
            subtyped_templates = template_ids[subtyped_arcs]
            markers = find_markers(trees)[words[subtyped_arcs], self._placeholder_indices[subtyped_templates]]
            marker_forms = np.where(markers == NO_MARKER, NO_MARKER, form_ids[markers])
            unique_rows, row_ids = find_unique_rows(np.column_stack([subtyped_templates, marker_forms]))
            label_ids[subtyped_arcs] = len(labels) + row_ids
            for template_id, *marker_form_ids in unique_rows.tolist():
                key = make_marker_key(forms[form_id] for form_id in marker_form_ids if form_id != NO_MARKER)
                labels.append(fill_template(self._templates[template_id], get_subtype(key, self._subtypes)))

        id_strings = to_string_array(map(str, range(word_ids.max() + 1)))
        arc_strings = concat_strings(
            id_strings.take(word_ids[heads]), to_string_array(labels).take(label_ids), separator=":"
        )
        offsets = lengths_to_offsets(np.bincount(words, minlength=len(form_ids))).astype(np.int32)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, arc_strings), "|")
