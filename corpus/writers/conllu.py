"""Serializes sentences as CoNLL-U, column by column with Arrow kernels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from combo_beam.corpus.arrays import compute_segment_positions, concat_segments, concat_strings
from combo_beam.corpus.sentence_batch import CONLLU_COLUMNS, SentenceBatch


def to_conllu(sentences: SentenceBatch) -> bytes:
    """Returns `sentences` as UTF-8. Each must have an id: see `SentenceBatch.assign_sentence_ids`."""
    if not len(sentences):
        return b""
    columns = sentences.sentence_columns
    words = sentences.words
    ids = pa.array(compute_segment_positions(sentences.lengths) + 1).cast(pa.string())
    fields = [words[name].cast(pa.string()).fill_null("_") for name in CONLLU_COLUMNS]
    lines = concat_strings(
        words["nodes_before"],
        words["range"],
        concat_strings(ids, *fields, separator="\t"),
        "\n",
        words["nodes_after"],
    )
    blocks = concat_strings(
        columns["comments"],
        pc.if_else(columns["has_id_comment"], "", concat_strings("# sent_id = ", columns["sent_id"], "\n")),
        pc.if_else(columns["has_text_comment"], "", concat_strings("# text = ", columns["text"], "\n")),
        concat_segments(lines, sentences.offsets),
        "\n",
    )
    return concat_segments(blocks, np.array([0, len(blocks)]))[0].as_buffer().to_pybytes()
