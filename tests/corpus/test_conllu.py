"""Tests of the CoNLL-U reader and writer."""

import gzip
import io
import re

import conllu
import pytest
from assertions import assert_outputs_agree, assert_valid_conllu
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import SHARED, annotate, annotate_content, needs_shared

from combo_beam.corpus.readers.base import InputSource, ReadOptions
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.corpus.records import PretokenizedSentence, Rejection
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.writers.conllu import to_conllu

EDGE_CASE_CONLLU = """\
# newdoc
# sent_id = odd-1
# note = a = b
# text = 40 000 don't, ok
0.1	gone	go	VERB	_	_	_	_	0:root	_
1	40 000	40 000	NUM	CD	_	2	nsubj	2:obl:\u0641\u064a:gen	Gloss=many
2-3	don't	_	_	_	_	_	_	_	SpaceAfter=No
2	do	do	AUX	VBP	_	0	root	0.1:conj	_
3	n't	not	PART	RB	_	2	advmod	2:advmod	_
3.1	be	be	AUX	_	_	_	_	2:conj	_
4	,	,	PUNCT	,	_	5	punct	5:punct	_
5	ok	ok	INTJ	UH	_	2	discourse	2:discourse	_

"""


def read_records(content, block_size=400_000, format="conllu"):
    source = InputSource(
        "a",
        io.BytesIO(content.encode() if isinstance(content, str) else content),
        ReadOptions(block_size=block_size),
    )
    return [record for block in FORMATS[format].read(source) for record in block()]


def read_and_serialize(content, block_size=400_000):
    return to_conllu(
        SentenceBatch.from_pretokenized(read_records(content, block_size)).assign_sentence_ids()
    ).decode()


def test_valid_edge_cases_round_trip():
    assert read_and_serialize(EDGE_CASE_CONLLU) == EDGE_CASE_CONLLU


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + EDGE_CASE_CONLLU.replace("\n", "\r\n"),
        EDGE_CASE_CONLLU.rstrip(),
        "\n\n" + EDGE_CASE_CONLLU + " \n\n",
        EDGE_CASE_CONLLU.replace("_\n", "_\t\n"),
    ],
)
def test_bom_line_endings_and_trailing_whitespace_are_normalized(content):
    assert read_and_serialize(content) == EDGE_CASE_CONLLU


def test_annotation_changes_only_the_predicted_columns(tmp_path):
    output = annotate_content(
        tmp_path, "a.conllu", EDGE_CASE_CONLLU, targets="upos,xpos,feats,lemma,head,deprel"
    )

    def drop_predicted_columns(text):
        lines = [line.split("\t") for line in text.splitlines()]
        return [[*fields[:2], *fields[8:]] if fields[0].isdigit() else fields for fields in lines]

    assert drop_predicted_columns(output.conllu) == drop_predicted_columns(EDGE_CASE_CONLLU)
    assert output.rows[0]["token"] == [None, "don't", "don't", None, None]
    assert output.rows[0]["start"] == [0, 7, 7, 12, 14]


def test_conllx_input_gets_sentence_ids_and_text(tmp_path):
    content = "1\tDogs\t_\t_\t_\t_\t2\tSBJ\t2\tSBJ\n2\tbark\t_\t_\t_\t_\t0\tROOT\t_\t_\n\n"
    output = annotate_content(tmp_path, "a.conll", content * 2)
    assert_valid_conllu(output.conllu)
    assert [row["text"] for row in output.rows] == ["Dogs bark"] * 2
    assert output.rows[0]["misc"] == ["PHead=2|PDeprel=SBJ", "_"]


def test_only_malformed_sentence_is_rejected(tmp_path):
    output = annotate_content(
        tmp_path, "a.conllu", EDGE_CASE_CONLLU + "1\tshort\tline\n\n" + EDGE_CASE_CONLLU
    )
    assert len(output.rows) == 2
    assert [
        (rejection["source"], rejection["line"], rejection["record"]) for rejection in output.rejected_records
    ] == [("a.conllu", 14, "1\tshort\tline")]


field_values = st.text("ab#_|=\u00e9\u6cb3-.1", min_size=1, max_size=4)


@st.composite
def sentences(draw):
    forms = draw(st.lists(field_values, min_size=1, max_size=6))
    lines = [f"# sent_id = {draw(field_values)}", f"# text = {' '.join(forms)}"]
    lines[:0] = draw(
        st.lists(st.sampled_from(["# newdoc id = d", "# newpar", "# a = b = c", "#"]), max_size=2)
    )
    for word_id, form in enumerate(forms, 1):
        if word_id % 2 and word_id < len(forms) and draw(st.booleans()):
            lines.append(f"{word_id}-{word_id + 1}\t{draw(field_values)}" + "\t_" * 8)
        head = draw(st.integers(0, len(forms)) | st.just("_"))
        lines.append(f"{word_id}\t{form}\t{draw(field_values)}\tX\t_\tA=B\t{head}\tdep\t_\t_")
        if draw(st.booleans()):
            lines.append(f"{word_id}.1\tgap" + "\t_" * 8)
    return "\n".join(lines) + "\n\n"


@given(st.lists(sentences(), min_size=1, max_size=4).map("".join), st.integers(1, 40))
def test_reader_matches_conllu_library(text, block_size):
    records = read_records(text, block_size)
    for record, tokens in zip(records, conllu.parse(text), strict=True):
        words = [token for token in tokens if isinstance(token["id"], int)]
        assert list(record.columns[0]) == [word["form"] for word in words]
        assert list(record.columns[1]) == [word["lemma"] for word in words]
        assert list(record.columns[5]) == [
            "_" if word["head"] is None else str(word["head"]) for word in words
        ]
        assert (record.sent_id, record.text) == (tokens.metadata["sent_id"], tokens.metadata["text"])
    assert records == read_records(text)
    assert read_and_serialize(text, block_size) == text


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("ud*/*/*.conllu*")), ids=lambda path: path.name)
def test_treebanks_round_trip(path):
    text = gzip.decompress(path.read_bytes()).decode()
    assert read_and_serialize(text) == text


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("conllu-cases/*/*.conllu")), ids=lambda path: path.name)
def test_validator_cases_are_parsed_or_rejected_without_data_loss(path):
    records = read_records(path.read_bytes())
    if not path.name.startswith(("level1", "level2")):
        assert all(isinstance(record, PretokenizedSentence) for record in records)
    output_text = "".join(
        record.record
        if isinstance(record, Rejection)
        else to_conllu(SentenceBatch.from_pretokenized([record]).assign_sentence_ids()).decode()
        for record in records
    )
    has_truncated_excerpt = any(
        isinstance(record, Rejection) and len(record.record) == 1000 for record in records
    )
    for line_prefix in re.findall(r"^\d\S*\t[^\t\n]*", path.read_text(), re.MULTILINE)[
        : 1 if has_truncated_excerpt else None
    ]:
        assert line_prefix in output_text
    assert all(record.line >= 1 for record in records)


@needs_shared
def test_validator_cases_are_annotated_or_rejected(tmp_path):
    output = annotate(SHARED / "conllu-cases/*/*.conllu", tmp_path / "out", max_rejected=1)
    assert output.counts["annotated"] == len(output.rows) > 40
    assert output.counts["rejected"] == len(output.rejected_records) > 10


@needs_shared
def test_annotated_treebank_is_valid(tmp_path):
    output = annotate(SHARED / "ud/UD_English-EWT/en_ewt-ud-dev.conllu.gz", tmp_path / "out", vectors="none")
    assert_valid_conllu(output.conllu)
    assert_outputs_agree(output)
