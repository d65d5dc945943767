"""Tests of CSV and TSV dialects, and of records with several texts."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from assertions import assert_outputs_agree, assert_valid_conllu
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import annotate, annotate_content, annotate_pairs, run_command
from sample_data import generate_pairs, write_file

from combo_beam import UsageError
from combo_beam.corpus.errors import CorruptInputError
from combo_beam.corpus.readers.base import InputSource, ReadOptions
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.corpus.records import RawTextRecord, Rejection

KEYS = ("premise", "hypothesis")
ROWS = [
    ["id", "premise", "hypothesis", "label"],
    ["a", 'He said "stop", twice; then left.', "He spoke.", "entailment"],
    ["b", "Two lines,\nin one cell.", '"Quoted" from the start.', "neutral"],
    ["c", "Caf\u00e9s open at 9.", "Nothing opens.", "contradiction"],
]


def serialize_table(rows, delimiter=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, **{"lineterminator": "\n"} | options).writerows(rows)
    return buffer.getvalue()


def read_records(content, format="csv", keys=KEYS, **options):
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    blocks = FORMATS[format].read(InputSource("table", file, ReadOptions(text_key=keys, **options)))
    return [record for block in blocks for record in block()]


def extract_texts(records):
    return [
        (record.origin.doc_id, record.origin.field, record.text, json.loads(record.origin.meta))
        for record in records
        if isinstance(record, RawTextRecord)
    ]


def build_expected_texts(rows):
    return [
        (row[0], key, text, {"label": row[3]})
        for row in rows[1:]
        for key, text in zip(KEYS, row[1:3], strict=True)
        if text.strip()
    ]


TABLE_VARIANTS = {
    "clean": serialize_table(ROWS),
    "semicolons": serialize_table(ROWS, ";"),
    "tabs": serialize_table(ROWS, "\t"),
    "all quoted": serialize_table(ROWS, quoting=csv.QUOTE_ALL),
    "byte order mark and CRLF": "\ufeff" + serialize_table(ROWS, lineterminator="\r\n"),
    "header in another case": serialize_table([["ID", " Premise", "HYPOTHESIS ", "label"], *ROWS[1:]]),
    "empty rows": serialize_table([[], ROWS[0], [""] * 4, ROWS[1], [], *ROWS[2:], [""] * 4]),
    "title": serialize_table([["Pairs: premise, hypothesis", "", "", ""], [], *ROWS], ";"),
    "separator line": "sep=;\n" + serialize_table(ROWS, ";"),
    "empty columns": serialize_table([["", *row, "", ""] for row in ROWS]),
    "joined files": serialize_table(ROWS[:2]) + "\ufeff" + serialize_table([ROWS[0], *ROWS[2:]]),
    "no last line break": serialize_table(ROWS).rstrip("\n"),
}


@pytest.mark.parametrize("format", ["csv", "tsv"])
@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_yield_identical_records(variant, format):
    records = read_records(TABLE_VARIANTS[variant], format)
    assert extract_texts(records) == build_expected_texts(ROWS)
    assert [record.line for record in records if isinstance(record, RawTextRecord)] == [1, 1, 2, 2, 3, 3]


CELLS = st.text('ab ",;\t\n|\u05d0', max_size=8).map(lambda text: f"{text.lstrip(' ')}z")


@settings(max_examples=300)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=6), st.sampled_from(",;\t"), st.integers(1, 80))
def test_csv_module_output_round_trips(cells, delimiter, block_size):
    rows = [ROWS[0], *([f"n{index}", *pair, "x"] for index, pair in enumerate(cells))]
    content, expected = serialize_table(rows, delimiter), build_expected_texts(rows)
    assert extract_texts(read_records(content, block_size=block_size, quoting="csv")) == expected
    try:
        assert extract_texts(read_records(content, block_size=block_size)) == expected
    except CorruptInputError as error:  # Without quoting, a cell with tabs and line breaks can be whole rows.
        assert delimiter == "\t" and "--quoting" in str(error)


def test_tsv_that_is_valid_with_and_without_quoting_needs_the_option():
    content = 'id\ttext\n1\t"Opened here.\n2\tClosed here."\n'
    with pytest.raises(CorruptInputError, match=r"lines 2 to 3 .* --quoting"):
        read_records(content, "tsv", "text")
    assert [len(read_records(content, "tsv", "text", quoting=rule)) for rule in ("csv", "none")] == [1, 2]


def test_unquoted_delimiter_does_not_shift_text_into_an_unnamed_column():
    first, second = read_records("id,text,\n1,Fine.,\n2,Cut here, and lost.,\n", keys="text")
    assert (first.text, "must be quoted" in second.reason) == ("Fine.", True)


def test_comment_lines_above_a_single_column_are_titles():
    *titles, record = read_records("# Exported: 2027-01-04\n# Rows: 1\ntext\nFine.\n", keys="text")
    assert (len(titles), record.text) == (2, "Fine.")


@pytest.mark.parametrize("premise", ['"Open and never closed.', '"Stop," he said.', 'A 12" record.'])
def test_unquoted_tsv_preserves_quotation_marks(premise):
    rows = [ROWS[0], ["a", premise, "One.", "x"], ["b", "Two.", 'Closed here."', "y"]]
    assert extract_texts(
        read_records("".join("\t".join(row) + "\n" for row in rows), "tsv")
    ) == build_expected_texts(rows)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"x,One, two.,Three.,neutral", "5 cell(s), but the header has 4"),
        (b"x,Half a row", "2 cell(s), but the header has 4"),
        (b'x,"One" two,Three.,neutral', 'must end with "'),
        (b"x,Caf\xe9,Three.,neutral", "--encoding"),
    ],
)
def test_only_malformed_row_is_rejected_with_its_line_number(row, reason):
    records = read_records(
        serialize_table(ROWS[:3]).encode() + row + b"\n" + serialize_table(ROWS[3:]).encode()
    )
    (rejection,) = (record for record in records if isinstance(record, Rejection))
    assert reason in rejection.reason
    assert "line 5 of the file" in rejection.reason
    assert extract_texts(records) == build_expected_texts(ROWS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (serialize_table(ROWS[1:]), "no column is named 'premise' or 'hypothesis'"),
        ("premise,hypothesis,Premise\n", "two columns named 'premise'"),
        (serialize_table(ROWS).encode("utf-16"), "--encoding"),
    ],
)
def test_invalid_header_error_names_the_cause(content, cause):
    with pytest.raises(CorruptInputError, match=cause):
        read_records(content)


def test_unterminated_quote_makes_run_incomplete(tmp_path):
    rows = "".join(f"n{index},One.,Two.,x\n" for index in range(300))
    table = write_file(
        tmp_path / "open.csv", f'{serialize_table(ROWS[:1])}{rows}x,"Never closed,Two.,x\n{rows}'
    )
    result = run_command(
        "annotate", table, "-o", tmp_path / "out", "--text-key=premise", "--text-key=hypothesis"
    )
    assert result.returncode == 1
    assert "line 602" in result.stdout + result.stderr


def test_output_rows_identify_record_and_field(pair_output):
    records_by_id = {}
    for row in pair_output.rows:
        records_by_id.setdefault(row["doc_id"], {"id": row["doc_id"], **json.loads(row["meta"])})
        records_by_id[row["doc_id"]][row["field"]] = (
            f"{records_by_id[row['doc_id']].get(row['field'], '')} {row['text']}".strip()
        )
    assert list(records_by_id.values()) == generate_pairs(400)
    assert (
        pair_output.counts["records"]
        == pair_output.counts["annotated"]
        == pair_output.counts["documents"]
        == 400
    )
    assert pair_output.conllu.count("# newdoc") == 400
    assert pair_output.conllu.count("# field = hypothesis\n") == sum(
        row["field"] == KEYS[1] for row in pair_output.rows
    )
    assert_outputs_agree(pair_output)
    assert_valid_conllu(pair_output.conllu)


def test_pair_output_is_independent_of_input_format(tmp_path):
    records = generate_pairs(12)
    records[3]["premise"] = ""
    records[5]["hypothesis"] = " "
    records[7] |= {"premise": "", "hypothesis": ""}
    table = [list(records[0]), *(record.values() for record in records)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "pairs.parquet")
    files = [
        write_file(tmp_path / "pairs.csv", serialize_table(table)),
        write_file(tmp_path / "pairs.txt", serialize_table(table, "\t")),
    ]
    expected = annotate_pairs(tmp_path, records, vectors="none")
    assert (expected.counts["annotated"], expected.counts["empty"]) == (11, 1)
    for file in (*files, tmp_path / "pairs.parquet"):
        output = annotate(file, tmp_path / file.suffix[1:], text_key=KEYS, vectors="none")
        assert [row | {"source": ""} for row in output.rows] == [
            row | {"source": ""} for row in expected.rows
        ]


def test_record_with_missing_text_is_rejected(tmp_path):
    output = annotate_pairs(tmp_path, [*generate_pairs(2), {"id": "half", "premise": "Alone."}])
    assert "'hypothesis' is missing" in output.rejected_records[0]["reason"]
    assert {row["doc_id"] for row in output.rows} == {"p0", "p1"}


def test_multiple_text_keys_require_format_with_fields(tmp_path):
    with pytest.raises(UsageError, match="--text-key"):
        annotate_content(tmp_path, "a.conllu", "", text_key=KEYS)
