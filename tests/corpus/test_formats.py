"""Tests of the input formats, compression codecs and record limits."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import zipfile
from compression import zstd

import pytest
from assertions import assert_rows_cover_text, assert_valid_conllu, remove_separators
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import RunOutput, annotate, annotate_content
from sample_data import generate_documents, serialize_jsonl, serialize_parquet, serialize_wet, write_file

from combo_beam import IncompleteError, UsageError
from combo_beam.corpus.readers.base import InputSource, ReadOptions
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.corpus.records import RawTextRecord, Rejection

RECORDS = generate_documents(6)
COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}


def read_records(format, content, **options):
    source = InputSource("a", io.BytesIO(content), ReadOptions(**options))
    return [record for block in FORMATS[format].read(source) for record in block()]


@pytest.fixture(scope="module")
def expected_conllu(tmp_path_factory):
    return annotate_content(tmp_path_factory.mktemp("clean"), "a.jsonl", serialize_jsonl(RECORDS)).conllu


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            (f"a.jsonl.{suffix}", compress(serialize_jsonl(RECORDS).encode()))
            for suffix, compress in COMPRESSORS.items()
        ),
        *(
            (
                f"joined.json.{suffix}",
                compress(serialize_jsonl(RECORDS[:2]).encode())
                + compress(serialize_jsonl(RECORDS[2:]).encode()),
            )
            for suffix, compress in COMPRESSORS.items()
        ),
        ("A.JSONL.GZ", gzip.compress(serialize_jsonl(RECORDS).encode())),
        ("windows.jsonl", "\ufeff" + serialize_jsonl(RECORDS).replace("\n", "\r\n\r\n").rstrip()),
        ("a [1] b::c.ndjson", serialize_jsonl(RECORDS)),
        ("a.parquet", serialize_parquet(RECORDS, row_group_size=4)),
        ("a.parquet.gz", serialize_parquet(RECORDS, compression="gzip")),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_output_is_independent_of_format_and_compression(tmp_path, expected_conllu, name, content):
    assert annotate_content(tmp_path, name, content).conllu == expected_conllu


@pytest.mark.parametrize("format", ["text", "lines", "tokens"])
def test_bom_and_crlf_do_not_change_output(tmp_path, format):
    text = "First line here\nand more .\n\nSecond one .\n"
    windows_text = "\ufeff" + text.replace("\n", "\r\n").rstrip()
    expected = annotate_content(tmp_path / "plain", "a.txt", text, format=format)
    assert annotate_content(tmp_path / "saved", "a.txt", windows_text, format=format).parts == expected.parts


@pytest.mark.parametrize(("paragraph_mode", "count"), [("blank", 2), ("line", 3)])
def test_paragraph_boundary_ends_sentence(tmp_path, paragraph_mode, count):
    output = annotate_content(
        tmp_path, "a.txt", "We walked to\nthe mill\n \nand back", paragraphs=paragraph_mode
    )
    assert output.conllu.count("# newpar") == len(output.rows) == count


@pytest.mark.parametrize("name", ["a.warc.wet", "a.warc.wet.gz"])
def test_wet_pages_are_documents_with_one_paragraph_per_line(tmp_path, name):
    output = annotate_content(
        tmp_path,
        name,
        serialize_wet(["Home\nWe sell caf\u00e9 chairs.", " "], "gz" in name),
        comment_keys="url",
    )
    assert [row["text"] for row in output.rows] == ["Home", "We sell caf\u00e9 chairs."]
    assert json.loads(output.rows[0]["meta"])["url"] == "https://example.org/0"
    assert "# url = https://example.org/0\n" in output.conllu
    assert (output.counts["records"], output.counts["empty"]) == (2, 1)


@pytest.mark.parametrize(
    ("name", "serialize"), [("a.jsonl", serialize_jsonl), ("a.parquet", serialize_parquet)]
)
def test_nested_keys_are_resolved_and_other_fields_become_meta(tmp_path, name, serialize):
    record = {"page": {"body": "Dogs bark.", "title": "Dogs"}, "key": 7, "tags": ["a"]}
    output = annotate_content(
        tmp_path, name, serialize([record]), text_key="page.body", id_key="key", comment_keys="page.title"
    )
    (row,) = output.rows
    assert (row["doc_id"], row["text"]) == ("7", "Dogs bark.")
    assert json.loads(row["meta"]) == {"page": {"title": "Dogs"}, "tags": ["a"]}
    assert "# page.title = Dogs\n" in output.conllu


def test_non_json_parquet_values_are_converted_in_meta(tmp_path):
    record = {"text": "Hi.", "day": datetime.date(2020, 1, 2), "score": float("nan"), "blob": b"\xff"}
    (row,) = annotate_content(tmp_path, "a.parquet", serialize_parquet([record])).rows
    assert json.loads(row["meta"]) == {"day": "2020-01-02", "score": None, "blob": "/w=="}


def test_invalid_json_lines_are_rejected_and_duplicate_ids_are_accepted(tmp_path):
    records = [
        {"id": 1, "text": "One."},
        {"id": "x", "text": None},
        {"body": "Lost?", "url": "u"},
        {"text": 5},
        {"id": 1, "text": "Two.", "extra": [1]},
        {"text": "Three."},
    ]
    output = annotate_content(tmp_path, "a.jsonl", serialize_jsonl(records) + "{broken\n[1]\n")
    assert [row["doc_id"] for row in output.rows] == ["1", "1", "a.jsonl:6"]
    assert len({row["sent_id"] for row in output.rows}) == 3
    assert [(rejection["source"], rejection["line"]) for rejection in output.rejected_records] == [
        ("a.jsonl", line_number) for line_number in (2, 3, 4, 7, 8)
    ]
    assert "body, url" in output.rejected_records[1]["reason"]
    assert json.loads(output.rejected_records[1]["record"]) == records[2]


def test_ids_and_fields_cannot_inject_comments_or_paths(tmp_path):
    injected_text = "a\n# sent_id = forged\t../../x\u2028y"
    record = {"id": injected_text, "text": "Fine.", "sent_id": injected_text, "note": injected_text}
    output = annotate_content(
        tmp_path, "a\n# b.jsonl", serialize_jsonl([record, {"text": "No id."}]), comment_keys="sent_id,note"
    )
    assert_valid_conllu(output.conllu)
    assert [line[:9] for line in output.conllu.splitlines()].count("# sent_id") == 2
    assert output.rows[0]["doc_id"] == injected_text
    assert {path.name for path in tmp_path.iterdir()} == {"a\n# b.jsonl", "out"}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_truncated_stream_keeps_valid_records_and_resumes_after_replacement(tmp_path, suffix):
    compress = COMPRESSORS[suffix]
    records = generate_documents(40)
    compressed = compress(serialize_jsonl(records[:20]).encode()) + compress(
        serialize_jsonl(records[20:]).encode()
    )
    with pytest.raises(IncompleteError, match=rf"a\.jsonl\.{suffix}.*truncated"):
        annotate_content(tmp_path, f"a.jsonl.{suffix}", compressed[:-60])
    output = RunOutput(tmp_path / "out")
    assert not output.has_success_file
    assert {record["id"] for record in records[:20]} <= {row["doc_id"] for row in output.rows}
    resumed_output = annotate_content(tmp_path, f"a.jsonl.{suffix}", compressed)
    assert (
        resumed_output.has_success_file,
        resumed_output.counts["documents"],
        resumed_output.rejected_records,
    ) == (
        True,
        40,
        [],
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", serialize_parquet(RECORDS)[:-9]),
        ("a.wet", serialize_wet(["Some text here."])[:-9]),
        ("a.wet", b"Plain text."),
        ("a.txt.gz", b"Plain."),
    ],
    ids=["parquet", "wet", "not wet", "not gzip"],
)
def test_corrupt_file_makes_run_incomplete(tmp_path, name, content):
    with pytest.raises(IncompleteError, match=name):
        annotate_content(tmp_path, name, content)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_encoding_mismatch_is_reported_without_corrupt_output(tmp_path, encoding):
    text = "The caf\u00e9 is shut."
    path = write_file(tmp_path / "old.txt", text.encode(encoding))
    with pytest.raises(IncompleteError) as error_info:
        annotate(path, tmp_path / "default_encoding")
    assert "old.txt" in str(error_info.value) and "--encoding" in str(error_info.value)
    assert RunOutput(tmp_path / "default_encoding").rows == []
    assert_rows_cover_text(annotate(path, tmp_path / "explicit_encoding", encoding=encoding).rows, text)


def test_only_undecodable_line_is_rejected(tmp_path):
    output = annotate_content(tmp_path, "a.txt", b"Good one.\nCaf\xe9 here.\nGood two.\n", format="lines")
    assert [row["text"] for row in output.rows] == ["Good one.", "Good two."]
    assert [rejection["line"] for rejection in output.rejected_records] == [2]


def test_files_with_same_name_get_distinct_ids(tmp_path):
    paths = [write_file(tmp_path / directory / "part.txt", "Same text.") for directory in "ab"]
    rows = annotate(paths, tmp_path / "out").rows
    assert [row["source"] for row in rows] == ["a/part.txt", "b/part.txt"]
    assert len({row["doc_id"] for row in rows}) == len({row["sent_id"] for row in rows}) == 2


def test_directories_and_globs_are_expanded(tmp_path):
    for name in ("b.txt", "a/c.txt", "a/d.jpg", ".git/e.txt"):
        write_file(tmp_path / "in" / name, "Some text.")
    output = annotate([tmp_path / "in", tmp_path / "in/b.txt"], tmp_path / "out")
    assert [row["source"] for row in output.rows] == ["a/c.txt", "b.txt"]
    assert output.run_summary["skipped_files"] == {"count": 1, "first": [str(tmp_path / "in/a/d.jpg")]}
    assert annotate(tmp_path / "in/**/c.*", tmp_path / "globbed").counts["documents"] == 1
    with pytest.raises(UsageError, match="--format"):
        annotate(tmp_path / "in/a/d.jpg", tmp_path / "other")


def test_archive_members_are_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner/a.txt", "Dogs bark.")
    rows = annotate(f"zip://inner/*.txt::{tmp_path}/a.zip", tmp_path / "out").rows
    assert [(row["source"], row["text"]) for row in rows] == [("a.txt", "Dogs bark.")]


def test_depth_and_word_limits_reject_single_records():
    nested = [f'{{"text": "Hi.", "a": {"[" * depth}{"]" * depth}}}\n' for depth in (199, 200, 100_000)]
    assert list(map(type, read_records("jsonl", "".join(nested).encode()))) == [
        RawTextRecord,
        Rejection,
        Rejection,
    ]
    for format in ("lines", "tokens"):
        at_limit, over_limit = read_records(format, b"a " * 2000 + b"\n" + b"a " * 2001)
        assert not isinstance(at_limit, Rejection)
        assert "2,000 words" in over_limit.reason
    words = "".join(f"{word_id}\ta" + "\t_" * 8 + "\n" for word_id in range(1, 2002))
    assert "2,000 words" in read_records("conllu", words.encode())[0].reason


@pytest.mark.parametrize(
    ("format", "valid_record"), [("jsonl", b'{"text": "Hi."}\n'), ("conllu", b"1\tHi" + b"\t_" * 8 + b"\n\n")]
)
def test_only_line_over_100_mb_is_rejected(format, valid_record):
    _, rejection, next_record = read_records(
        format, valid_record + b"x" * 100_000_001 + b"\n\n" + valid_record
    )
    assert "100 MB" in rejection.reason
    assert (next_record.text[:2], next_record.line) == (
        "Hi",
        2 * valid_record.count(b"\n") + 2 - valid_record.count(b"\n") + 1,
    )


def test_maximum_length_sentence_is_parsed(nlp):
    (sentence,) = nlp.from_tokens([["word"] * 2000])
    assert [word.head for word in sentence].count(0) == 1


texts = st.lists(
    st.sampled_from(["Aa", "bb. ", "Cc", " ", "\n", "\n\n", "\u6cb3", "\x00", "\u2029"]), max_size=60
).map("".join)


@given(texts, st.integers(4, 30), st.sampled_from(["blank", "line"]))
def test_text_blocks_of_any_size_partition_the_file(text, block_size, paragraph_mode):
    text = "Start " * 30 + text
    records = read_records("text", text.encode(), block_size=block_size, paragraphs=paragraph_mode)
    assert "".join(remove_separators(record.text) for record in records) == remove_separators(text)
    for record in records:
        assert text[record.offset :].startswith(record.text)
        assert record.line == 1 + text.count("\n", 0, record.offset)
    assert sum(record.starts_document for record in records) == 1
    single_block_records = read_records("text", text.encode(), paragraphs=paragraph_mode)
    assert sum(record.starts_paragraph for record in records) == len(single_block_records)


@given(
    st.lists(st.text(st.characters(exclude_categories=["Cs"])), max_size=8), st.integers(1, 50), st.booleans()
)
def test_jsonl_reader_matches_json_library(texts, block_size, ensure_ascii):
    content = "\n".join(json.dumps({"text": text}, ensure_ascii=ensure_ascii) for text in texts).encode()
    records = read_records("jsonl", content, block_size=block_size)
    assert [record.line for record in records] == list(range(1, len(texts) + 1))
    assert [getattr(record, "text", None) for record in records] == [
        text if remove_separators(text) else None for text in texts
    ]
