"""Tests edge-case inputs that are known to break annotation tools."""

import numpy as np
import pytest
import regex
from assertions import assert_rows_cover_text, assert_valid_conllu, normalize_nfc
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import annotate, annotate_content
from sample_data import serialize_jsonl, write_jsonl

from combo_beam.model.batching import iter_batches_by_length
from combo_beam.model.embeddings import form_cache
from combo_beam.model.segmentation.segmenter import MAX_RAW_SENTENCE_TOKENS

TEXTS = {
    "long sentence": "the mill turns and " * 300 + "stops. " + "Rain fell. " * 60,
    "long word": "Key: " + "k" * 300000 + " ends here.",
    "dots": "Path " + "ab." * 5000 + "_ is odd.",
    "no subword": "Bread \u00ad and \u200f salt \ufffd remain.",
    "control characters": "They waited\u2026 then\x97 left\x00 early.",
    "separators": "Shut the gate.\u2028Who left it open?\u2029Nobody\x85knows.",
    "non-breaking spaces": "It weighs 12\u00a0kg\u202f!",
    "decomposed": "Cafe\u0301 owners smiled.",
    "addresses": "See https://example.org/a/b?x=1&y=2, or write to desk@example.org.",
    "emoji": "Well done \U0001f469\U0001f3fd\u200d\U0001f52c!",
    "curly": "We\u2019re sure it won\u2019t leak.",
    "astral": "  \U0001f6b2 Bikes only.",
    "line breaks": "Mix the flour\nand water.\n3.\tKnead  well.",
    "unseen multiword": "The sm\u00f8rg\u00e5s's lid isn't on.",
    "unseen letters": "Two \u0161kiffs sank. Thanks Quillwort",
    "headline": "Annual Report Contents Page Prices Rose Wages Fell Index",
    "punctuation only": "?????",
    "conllu syntax": "Put _ between them. #harvest is on\n\n# 4 won.",
    "flags": "\U0001f1f5\U0001f1f1" * 3000,
    "stacked accents": "Z" + "\u0301\u0316\u0f73\u093f\u0344" * 1000 + " is tall.",
    "unspaced": "\u6cb3\u6c34\u6da8\u4e86\u3002" * 400,
}


def get_forms(document):
    return [word.form for sentence in document for word in sentence]


def get_annotations(document):
    return [
        [(word.lemma, word.upos, word.xpos, word.feats, word.head, word.deprel) for word in sentence]
        for sentence in document
    ]


def test_edge_cases_produce_complete_and_valid_output(tmp_path):
    records = [{"id": name, "text": text} for name, text in TEXTS.items()]
    output = annotate(write_jsonl(tmp_path / "hard.jsonl", records), tmp_path / "out")
    assert_valid_conllu(output.conllu)
    rows = output.rows
    for name, text in TEXTS.items():
        assert_rows_cover_text([row for row in rows if row["doc_id"] == name], text)
    assert max(len(row["form"]) for row in rows) <= MAX_RAW_SENTENCE_TOKENS
    assert not set(output.conllu) & set("\u2028\u2029\x85\x97\x00\u00a0\u202f\r")


TEXT_FRAGMENTS = [
    *("word", "Can't", "it's", "'s", "12", "3.5", "a@b.cd", "http://x.y/z", "www.", "\n\n", "\r\n", "  "),
    *".?_#|=\\ \n\t\u00a0\u2029\x00\x85\u3000\u200b\ufeff\u2014\u2026\u2019",
    *"\u0301\u200d\u00ad\ufe0f\U0001f469\U0001f3fd\U0001f1f5\u0600\u0130",
    *"\u1100\u1161\u0915\u094d\u093f\u0e33\u6cb3",
]
arbitrary_text = st.lists(
    st.sampled_from(TEXT_FRAGMENTS) | st.characters(exclude_categories=["Cs"]), max_size=25
).map("".join)


@settings(max_examples=400)
@given(arbitrary_text)
def test_tokens_cover_arbitrary_text_without_splitting_graphemes(nlp, text):
    rows = nlp(text).to_arrow().to_pylist()
    assert_rows_cover_text(rows, text)
    for chunk in regex.finditer(r"[^\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+", text):
        grapheme_ends = {chunk.start() + grapheme.end() for grapheme in regex.finditer(r"\X", chunk[0])}
        assert {
            end for row in rows for end in row["end"] if chunk.start() < end <= chunk.end()
        } <= grapheme_ends


@settings(max_examples=4)
@given(st.lists(arbitrary_text, min_size=150, max_size=150))
def test_arbitrary_text_produces_valid_conllu(nlp, texts):
    assert_valid_conllu("".join(document.to_conllu() for document in nlp.pipe([*texts, "One more."])))


def test_length_batching_limits_padding():
    lengths = np.array([3] * 30 + [250] * 5 + [3] * 30)
    batches = iter_batches_by_length(lengths, 2048)
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.5 * lengths.sum()


def test_long_word_is_not_truncated(nlp):
    assert "k" * 300000 in get_forms(nlp(TEXTS["long word"]))


def test_long_text_file_is_one_document_with_continuous_offsets(tmp_path):
    text = "The tide came in. " * 4000
    output = annotate_content(tmp_path, "tide.txt", text, part_size=10_000)
    assert output.counts["parts"] > 5
    assert (
        output.conllu.count("# newdoc") == output.conllu.count("# newpar") == output.counts["documents"] == 1
    )
    assert {row["text"] for row in output.rows} == {"The tide came in."}
    assert_rows_cover_text(output.rows, text)


def test_large_record_is_one_document_in_several_parts(tmp_path):
    text = ("Ebb " + "\U0001f30a" + "o" * 200 + ". ") * 3000
    output = annotate_content(
        tmp_path, "a.jsonl", serialize_jsonl([{"text": text}]), part_size=1000, vectors="none"
    )
    assert output.counts["parts"] > 1
    assert (output.counts["records"], output.counts["annotated"], output.counts["documents"]) == (1, 1, 1)
    assert_rows_cover_text(output.rows, text)


def test_form_cache_is_bounded_and_matches_uncached_vectors(nlp, monkeypatch):
    monkeypatch.setattr(form_cache, "MAX_CACHED_FORMS", 50)
    cache = form_cache.FormVectorCache(nlp.bundle, nlp.backend)
    words = [f"q{index}z" for index in range(400)]
    for start in range(0, 360, 20):
        batch = words[start : start + 40]
        assert (cache(batch) == form_cache.FormVectorCache(nlp.bundle, nlp.backend)(batch)).all()
        assert len(cache._row_by_form) <= 50


def test_words_without_subwords_get_distinct_vectors(nlp):
    document = nlp(TEXTS["no subword"])
    assert get_forms(document) == ["Bread", "\u00ad", "and", "\u200f", "salt", "\ufffd", "remain", "."]
    assert len({tuple(vector) for sentence in document for vector in sentence.vectors("upos")}) == 8


def test_control_characters_are_excluded_from_forms(nlp):
    assert {"waited", "then", "left"} <= set(get_forms(nlp(TEXTS["control characters"])))


def test_non_breaking_spaces_are_recorded_in_misc(nlp):
    words = [word for sentence in nlp(TEXTS["non-breaking spaces"]) for word in sentence]
    assert [(word.form, word.misc) for word in words[-3:]] == [
        ("12", r"SpacesAfter=\u00A0"),
        ("kg", r"SpacesAfter=\u202F"),
        ("!", "_"),
    ]


def test_decomposed_characters_are_normalized_to_nfc(nlp):
    assert nlp(TEXTS["decomposed"]).to_conllu() == nlp(normalize_nfc(TEXTS["decomposed"])).to_conllu()


def test_lone_surrogate_is_replaced_and_counted(tmp_path):
    output = annotate_content(tmp_path, "a.jsonl", '{"id": "a", "text": "Half \\ud83d a face."}')
    assert_rows_cover_text(output.rows, "Half \ufffd a face.")
    assert output.counts["repaired_characters"] == 1


def test_urls_and_email_addresses_are_single_tokens(nlp):
    expected = ["See", "https://example.org/a/b?x=1&y=2", ",", "or", "write", "to", "desk@example.org", "."]
    assert get_forms(nlp(TEXTS["addresses"])) == expected


def test_emoji_sequence_is_one_token(nlp):
    assert get_forms(nlp(TEXTS["emoji"]))[2:] == ["\U0001f469\U0001f3fd\u200d\U0001f52c", "!"]


def test_curly_and_ascii_apostrophes_get_same_annotations(nlp):
    document = nlp(TEXTS["curly"])
    assert get_forms(document) == ["We", "\u2019re", "sure", "it", "wo", "n\u2019t", "leak", "."]
    assert get_annotations(document) == get_annotations(nlp("We're sure it won't leak."))


def test_offsets_count_code_points(nlp):
    words = [word for sentence in nlp(TEXTS["astral"]) for word in sentence]
    assert [word.start for word in words if word.form == "Bikes"] == [4]


def test_text_comment_is_one_line(nlp):
    assert "# text = Mix the flour and water.\n" in nlp(TEXTS["line breaks"]).to_conllu()


def test_multiword_tokens_split_into_substrings(nlp):
    assert get_forms(nlp(TEXTS["unseen multiword"])) == [
        "The",
        "sm\u00f8rg\u00e5s",
        "'s",
        "lid",
        "is",
        "n't",
        "on",
        ".",
    ]


def test_lemmas_copy_out_of_vocabulary_characters(nlp):
    lemmas = {word.form: word.lemma for sentence in nlp(TEXTS["unseen letters"]) for word in sentence}
    assert lemmas["\u0161kiffs"] == "\u0161kiff"
    assert lemmas["Quillwort"].lower() == "quillwort"


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_annotation_is_invariant_to_sentence_position(tmp_path, nlp, name):
    texts = ["It closed at 5 p.m.", "Nobody came.", "It closed at 5 p.m."]
    content = "\n\n".join(texts) if name == "a.txt" else serialize_jsonl({"text": text} for text in texts)
    rows = annotate_content(tmp_path, name, content).rows
    (expected,) = nlp(texts[0]).to_arrow().to_pylist()
    for column in ("form", "upos", "head", "deprel", "deprel_vector"):
        assert rows[0][column] == rows[-1][column] == expected[column]


def test_empty_documents_are_counted(tmp_path, nlp):
    output = annotate_content(
        tmp_path, "a.jsonl", serialize_jsonl({"text": text} for text in ["", "?????", " \n "])
    )
    assert (output.counts["records"], output.counts["empty"], output.counts["annotated"]) == (3, 2, 1)
    assert len(nlp("")) == 0
    assert annotate_content(tmp_path / "text", "a.txt", "").counts["empty"] == 1


def test_lines_format_yields_one_sentence_per_line(tmp_path):
    output = annotate_content(
        tmp_path, "a.txt", "no stop here\n\nTwo here. Really.\nlast one\n", format="lines"
    )
    assert [row["text"] for row in output.rows] == ["no stop here", "Two here. Really.", "last one"]
    assert_valid_conllu(output.conllu)


def test_tokens_format_preserves_tokenization(tmp_path):
    output = annotate_content(tmp_path, "a.txt", "Bees   make  wax .", format="tokens")
    assert [row["form"] for row in output.rows] == [["Bees", "make", "wax", "."]]
    assert_rows_cover_text(output.rows, output.rows[0]["text"])
    assert_valid_conllu(output.conllu)


def test_underscore_and_hash_are_ordinary_forms(nlp):
    assert {"_", "#"} <= set(get_forms(nlp(TEXTS["conllu syntax"])))
