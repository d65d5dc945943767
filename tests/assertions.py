"""Assertions that hold for every output."""

import subprocess
import sys
import unicodedata
from pathlib import Path

import conllu


def assert_valid_conllu(text):
    """Asserts that `text` passes the official UD validator at level 2."""
    text = text.replace("\ufffd", "?")  # The validator reports U+FFFD as a decoding error.
    validator = Path(sys.executable).with_name("udvalidate")
    result = subprocess.run(
        [validator, "--lang", "ud", "--level", "2"], input=text.encode(), capture_output=True
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode()[:3000]


def normalize_nfc(text):
    """Returns `text` in Unicode normalization form C."""
    return unicodedata.normalize("NFC", text)


def remove_separators(text):
    """Returns `text` without whitespace, control characters, zero-width spaces and byte order marks."""
    return "".join(
        char
        for char in text
        if not (char.isspace() or unicodedata.category(char) == "Cc" or char in "\u200b\ufeff")
    )


def assert_rows_cover_text(rows, text):
    """Asserts that each row has one root and no empty field, and that the tokens cover `text` in order."""
    token_texts = []
    position = 0
    for row in rows:
        assert row["head"].count(0) == 1
        assert [label == "root" for label in row["deprel"]] == [head == 0 for head in row["head"]]
        assert all(all(row[name]) for name in ("form", "lemma", "upos", "xpos", "feats", "deprel", "misc"))
        for form, token, start, end in zip(row["form"], row["token"], row["start"], row["end"], strict=True):
            assert normalize_nfc(text[start:end]) == (token or form)
            if not (token and end == position):
                assert start >= position
                token_texts.append(text[start:end])
                position = end
    assert "".join(token_texts) == remove_separators(text)


def assert_outputs_agree(output):
    """Asserts that the CoNLL-U of `output`, parsed by the `conllu` library, matches its Parquet rows."""
    raw_field_parsers = dict.fromkeys(
        ("form", "lemma", "upos", "xpos", "feats", "deprel", "deps", "misc"),
        lambda fields, index: fields[index],
    )
    sentences = conllu.parse(output.conllu, field_parsers=raw_field_parsers)
    for tokens, row in zip(sentences, output.rows, strict=True):
        assert (tokens.metadata["sent_id"], tokens.metadata["text"]) == (row["sent_id"], row["text"])
        words = [token for token in tokens if isinstance(token["id"], int)]
        for name in (*raw_field_parsers, "head"):
            assert [word[name] for word in words] == row[name]
