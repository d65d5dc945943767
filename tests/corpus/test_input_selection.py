"""Which files, columns and fields are read, and that no option is silently ignored."""

import csv
import datetime
import io
import json
import shutil
import tarfile
import zipfile
from compression import zstd

import pyarrow as pa
import pytest
from assertions import assert_rows_cover_text, assert_valid_conllu
from run_helpers import (
    RunOutput,
    annotate,
    annotate_content,
    create_fault_environment,
    read_directory_tree,
    run_command,
)
from sample_data import (
    generate_documents,
    serialize_jsonl,
    serialize_parquet,
    write_archive,
    write_file,
    write_jsonl,
)

import combo_beam
from combo_beam import IncompleteError, UsageError

RECORDS = generate_documents(8)
IDS = [record["id"] for record in RECORDS]


def get_texts(output):
    return [row["text"] for row in output.rows]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,type,body\n1,image,A cat.\n2,video,A dog.\n3,text,A cow.\n4,text,A hen.\n", "id, type, body"),
        (",type,body\n0,text,A cow.\n1,text,A hen.\n", "type, body"),
        ("id;type;body\n1;image;A cat.\n\n2;text;A cow; a hen.\n3;text;A hen.\n", "id, type, body"),
        ("id,body\n1,Ways to reach us: phone; text; email\n", "id, body"),
        ("body\nA cat.\ntext\nA hen.\n", "body"),
        ('id,body\n1,"Contents\n\ntext\nimages"\n', "id, body"),
    ],
)
def test_data_row_that_names_the_key_is_not_the_header(tmp_path, content, columns):
    with pytest.raises(UsageError, match=f"no column is named 'text'.*{columns}"):
        annotate_content(tmp_path, "a.csv", content)
    assert not (tmp_path / "out").exists()


def test_table_without_the_column_among_good_files_makes_the_run_incomplete(tmp_path):
    write_file(tmp_path / "in/a.csv", "id,text\n1,A cat.\n")
    write_file(tmp_path / "in/b.csv", "id,type,body\n1,text,A cow.\n")
    with pytest.raises(IncompleteError, match=r"b\.csv: no column is named 'text'"):
        annotate(tmp_path / "in", tmp_path / "out", max_rejected=1)


@pytest.mark.parametrize("last_row", ["Ways to reach us: phone; text; email", "Audio, text, video"])
def test_first_line_that_names_the_key_is_the_header(tmp_path, last_row):
    output = annotate_content(tmp_path, "a.csv", f"text\nDogs bark.\n{last_row}\n")
    assert (output.counts["annotated"], " ".join(get_texts(output))) == (2, f"Dogs bark. {last_row}")


@pytest.mark.parametrize(
    "content",
    [
        "Survey export,,\nExported:,2027-01-04,\nid,text,label\n1,Dogs bark.,a\n",
        "Survey export\nAll answers\n\ntext\nDogs bark.\n",
        "Survey export\nid,text\n1,Dogs bark.\nid,text\n",
    ],
)
def test_skipped_title_lines_are_counted_and_reported(tmp_path, content):
    result = run_command(
        "annotate", write_file(tmp_path / "a.csv", content), "-o", tmp_path / "out", "--workers=1"
    )
    assert "2 title line(s) or repeated header(s) were skipped, such as 'Survey export" in result.stdout
    assert RunOutput(tmp_path / "out").run_summary["skipped_lines"]["count"] == 2
    assert get_texts(RunOutput(tmp_path / "out")) == ["Dogs bark."]


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", "id^text\n1^Yes, we do.\n", {"delimiter": "^"}, "Yes, we do."),
        ("a.txt", "id\ttext\n1\tYes, we do.\n", {"delimiter": "tab"}, "Yes, we do."),
        ("a.tsv", 'id\ttext\n1\t"We do."\n', {"quoting": "none"}, '"We do."'),
        ("a.csv", 'id,text\n1,"We" do.\n', {"quoting": "none"}, '"We" do.'),
        ("a.tsv", 'id\ttext\n1\t"We do."\n2 "x\t\n', {"quoting": "csv"}, "We do."),
    ],
)
def test_delimiter_and_quoting_override_the_guess(tmp_path, name, content, options, expected):
    assert get_texts(annotate_content(tmp_path, name, content, **options)) == [expected]


@pytest.mark.parametrize(
    "row",
    [
        '1,"First line.\r\nSecond line.\r\n\r\nThird."',
        '1,   He said "go" twice.',
        '"1",  Led by spaces.',
        '1,"Old\rMac."',
    ],
)
def test_offsets_count_in_the_cell_as_csv_reads_it(tmp_path, row):
    content = f"id,text\r\n{row}\r\n"
    _, (_, cell) = csv.reader(io.StringIO(content, newline=""))
    assert_rows_cover_text(annotate_content(tmp_path, "a.csv", content).rows, cell)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id\tbody\nx\tDogs bark.\n", {"text_key": "body"}),
        ("id,Body\r\nx,Dogs bark.\r\n", {"text_key": "body"}),
        ("key\ttext\nx\tDogs bark.\n", {"id_key": "key"}),
    ],
)
def test_txt_file_with_the_named_column_is_a_table(tmp_path, content, options):
    write_file(tmp_path / "in/a.txt", content)
    write_file(tmp_path / "in/b.txt", "Mind, body, and soul\n")
    output = annotate(tmp_path / "in", tmp_path / "out", **options)
    assert (output.doc_ids, get_texts(output)) == (["x", "b.txt:1"], ["Dogs bark.", "Mind, body, and soul"])


@pytest.mark.parametrize("option", ["text_key", "id_key", "lang_key", "comment_keys", "meta_keys"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", serialize_jsonl(RECORDS)),
        ("a.parquet", serialize_parquet(RECORDS)),
        ("a.csv", "id,text\n1,Dogs bark.\n"),
        ("a.txt", "Dogs bark."),
    ],
    ids=["jsonl", "parquet", "csv", "text"],
)
def test_key_that_no_record_has_is_a_usage_error(tmp_path, option, name, content):
    keys = "none" if name == "a.txt" else "id, text"
    with pytest.raises(UsageError, match=f"--{option.replace('_', '-')}.* are: {keys}"):
        annotate_content(tmp_path, name, content, **{option: "missing"})
    assert not (tmp_path / "out").exists()


def test_key_that_few_records_have_is_accepted(tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", RECORDS)
    write_jsonl(tmp_path / "in/b.jsonl", [*[{"text": ""}] * 3000, {"text": "Hi.", "page": {"url": "u"}}])
    assert "# page.url = u\n" in annotate(tmp_path / "in", tmp_path / "out", comment_keys="page.url").conllu


@pytest.mark.parametrize(
    ("meta_keys", "expected"), [("none", {}), ("url,page.title", {"url": "u", "page": {"title": "t"}})]
)
@pytest.mark.parametrize(
    ("name", "serialize"), [("a.jsonl", serialize_jsonl), ("a.parquet", serialize_parquet)]
)
def test_meta_keys_select_fields_without_affecting_other_options(
    tmp_path, meta_keys, expected, name, serialize
):
    record = {
        "id": "x",
        "text": "Hi.",
        "url": "u",
        "code": "nl",
        "html": "<p>",
        "page": {"title": "t", "size": 1},
    }
    options = {"meta_keys": meta_keys, "lang_key": "code", "comment_keys": "html"}
    output = annotate_content(tmp_path, name, serialize([record]), **options)
    (row,) = output.rows
    assert (row["doc_id"], row["lang"], json.loads(row["meta"])) == ("x", "nl", expected)
    assert "# html = <p>\n" in output.conllu


@pytest.mark.parametrize("pattern", ["", "**/*.jsonl"])
def test_names_that_start_with_an_underscore_are_skipped_and_listed(tmp_path, pattern):
    for name in ("_temporary/0/a.jsonl", "_copy.jsonl", "_day=1/a.jsonl"):
        write_jsonl(tmp_path / "in" / name, RECORDS)
    output = annotate(tmp_path / "in" / pattern, tmp_path / "out")
    assert output.counts["documents"] == len(RECORDS)
    assert output.run_summary["skipped_files"]["first"] == [
        f"{tmp_path}/in/_copy.jsonl",
        f"{tmp_path}/in/_temporary",
    ]
    assert annotate(tmp_path / "in/_*.jsonl", tmp_path / "named").doc_ids == IDS


@pytest.mark.parametrize("pattern", ["", "table", "table/data/../*/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_transactional_table_is_refused_by_name(tmp_path, pattern, marker, table_format):
    write_file(tmp_path / "in/table/data/a.parquet", serialize_parquet(RECORDS))
    write_file(tmp_path / "in/table" / marker, "{}")
    with pytest.raises(UsageError, match=f"table is a {table_format}"):
        annotate(tmp_path / "in" / pattern, tmp_path / "out")


@pytest.mark.parametrize("variant", ["whole", "parquet only", "without state"])
def test_output_directory_as_input_is_read_once(tmp_path, variant):
    kinds = "parquet" if variant == "parquet only" else "conllu,parquet"
    first = annotate_content(tmp_path, "a.jsonl", serialize_jsonl([*RECORDS, {"text": 1}]), write=kinds)
    if variant == "without state":
        shutil.rmtree(first.directory / ".combo-beam")
    second = annotate(first.directory, tmp_path / "second", max_rejected=0)
    assert second.counts["records"] == first.counts["sentences"]


@pytest.mark.parametrize("name", ["pic.png", "sub/gone"])
def test_broken_link_that_would_not_be_read_is_skipped(tmp_path, name):
    write_file(tmp_path / "in/sub/a.txt", "Dogs bark.")
    (tmp_path / "in" / name).symlink_to("nowhere")
    assert annotate(tmp_path / "in", tmp_path / "out").run_summary["skipped_files"]["count"] == 1
    (tmp_path / "in/b.txt").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"b\.txt is not a regular file"):
        annotate(tmp_path / "in", tmp_path / "other")


@pytest.mark.parametrize(
    ("columns", "rows", "expected_misc"),
    [
        (
            "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL NER MISC",
            ["1\tRex\t_\t_\t_\t_\t_\t_\tB-PER\t_", "2\tbarks\t_\t_\t_\t_\t_\t_\t_\tA=b"],
            ["NER=B-PER", "A=b"],
        ),
        (
            "FORM PARSEME:MWE UPOS",
            ["Rex\t*\t_", "barks\t1|2 x\t_"],
            ["PARSEME:MWE=*", r"PARSEME:MWE=1\p2\sx"],
        ),
    ],
)
def test_conllu_plus_follows_its_declared_columns(tmp_path, columns, rows, expected_misc):
    content = f"# global.columns = {columns}\n" + ("\n".join(rows) + "\n\n") * 400
    output = annotate_content(tmp_path, "a.conllu", content, part_size=1000, vectors="none")
    assert [(row["form"], row["misc"]) for row in output.rows] == [(["Rex", "barks"], expected_misc)] * 400
    assert_valid_conllu(output.conllu)


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.jsonl", serialize_jsonl([{"id": "x", "text": "Dogs bark. Cats purr."}] * 2), [1, 1, 2, 2]),
        ("a.conllu", ("# newdoc id = x\n" + ("1\tHi" + "\t_" * 8 + "\n\n") * 2) * 2, [1, 4, 6, 9]),
    ],
    ids=["jsonl", "conllu"],
)
def test_documents_with_the_same_id_stay_apart_in_parquet(tmp_path, name, content, lines):
    output = annotate_content(tmp_path, name, content, write="parquet")
    assert [row["line"] for row in output.rows] == lines
    assert [len(document) for document in combo_beam.read_output(output.directory)] == [2, 2]


@pytest.mark.parametrize("premise_repeats", [1, 12_000])
def test_texts_of_a_record_get_one_language(toy_model, tmp_path, premise_repeats):
    premise = (
        "Der Hund bellt, und die Katze schl\u00e4ft schon seit dem fr\u00fchen Morgen. " * premise_repeats
    )
    content = serialize_jsonl([{"a": premise, "b": "The dog is barking."}])
    options = {
        "model": ["en-fast", f"de={toy_model}"],
        "text_key": ["a", "b"],
        "vectors": "none",
        "write": "parquet",
    }
    output = annotate_content(tmp_path, "a.jsonl", content, targets="upos", **options)
    assert {(row["field"], row["lang"], row["model"]) for row in output.rows} == {
        (field, "de", str(toy_model)) for field in "ab"
    }


@pytest.mark.parametrize("text", ["\ufeffDogs bark loudly.", "Dogs\u200bbark \u200b loudly\ufeff."])
def test_invisible_spaces_only_separate_tokens(nlp, text):
    document = nlp(text)
    assert [word.form for word in document[0]] == ["Dogs", "bark", "loudly", "."]
    assert_rows_cover_text(document.to_arrow().to_pylist(), text)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ["Dogs bark.", "\u0421\u043e\u0431\u0430\u043a\u0438 \u043b\u0430\u044e\u0442."]
)
def test_utf16_without_a_byte_order_mark_is_refused_by_name(tmp_path, encoding, text):
    with pytest.raises(IncompleteError, match=f"UTF-16.*--encoding {encoding}"):
        annotate_content(tmp_path, "a.txt", text.encode(encoding))
    # The failed run annotated nothing, so the corrected command needs no --overwrite.
    assert_rows_cover_text(annotate(tmp_path / "a.txt", tmp_path / "out", encoding=encoding).rows, text)


def test_parse_refuses_utf16():
    result = run_command("parse", input="Dogs bark.".encode("utf-16-le").decode())
    assert (result.returncode, "UTF-16" in result.stderr) == (2, True)


def test_corrected_command_replaces_a_run_that_annotated_nothing(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": 1, "body": "Dogs bark."}])
    with pytest.raises(IncompleteError, match="--text-key"):
        annotate(path, tmp_path / "out")
    output = annotate(path, tmp_path / "out", text_key="body")
    assert (get_texts(output), output.rejected_records) == (["Dogs bark."], [])
    before = read_directory_tree(tmp_path)
    with pytest.raises(UsageError, match="different run"):
        annotate(path, tmp_path / "out")
    assert read_directory_tree(tmp_path) == before


@pytest.mark.parametrize("window_log", [28, 31])
def test_zstd_with_a_long_window_is_read(tmp_path, window_log):
    compressor = zstd.ZstdCompressor()
    frame = bytearray(compressor.compress(serialize_jsonl(RECORDS).encode()) + compressor.flush())
    frame[5] = (window_log - 10) << 3  # The window descriptor, as `zstd --long` writes it for a pipe.
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(frame)
    assert annotate_content(tmp_path, "a.jsonl.zst", bytes(frame)).doc_ids == IDS


def test_parquet_column_types_need_no_pandas(tmp_path):
    nanoseconds = 1_700_000_000_123_456_789
    table = pa.table(
        {
            "text": pa.array(["Caf\u00e9s open.".encode(), None], pa.binary()),
            "seen": pa.array([nanoseconds] * 2, pa.timestamp("ns", "UTC")),
            "visits": pa.array([[{"at": nanoseconds}]] * 2, pa.list_(pa.struct({"at": pa.timestamp("ns")}))),
            "took": pa.array([1_000_000_001] * 2, pa.duration("ns")),
            "time": pa.array([5] * 2, pa.time64("ns")),
            "never": pa.array([datetime.date(9999, 12, 31).toordinal()] * 2, pa.date32()),
        }
    )
    path = write_file(tmp_path / "a.parquet", serialize_parquet(table))
    result = run_command(
        "annotate", path, "-o", tmp_path / "out", "--workers=1", env=create_fault_environment(no_pandas=1)
    )
    assert result.returncode == 0, result.stderr
    output = RunOutput(tmp_path / "out")
    assert (get_texts(output), output.counts["empty"]) == (["Caf\u00e9s open."], 1)
    assert json.loads(output.rows[0]["meta"]) == {
        "seen": "2023-11-14T22:13:20.123456789+00:00",
        "visits": [{"at": "2023-11-14T22:13:20.123456789"}],
        "took": "0:00:01.000000001",
        "time": "00:00:00.000000005",
        "never": 3_652_059,
    }
    assert annotate(path, tmp_path / "with-pandas").parts == output.parts


@pytest.mark.parametrize("column", ["text", "id"])
def test_categorical_parquet_column_gives_the_same_parts(tmp_path, column):
    table = pa.Table.from_pylist(
        [{"id": f"{index:0900}", "text": f"Crate {index} came."} for index in range(2000)]
    )
    categorical = table.set_column(
        table.schema.get_field_index(column), column, table[column].dictionary_encode()
    )
    plain, encoded = (
        annotate_content(
            tmp_path / name, "a.parquet", serialize_parquet(content), part_size=20_000, vectors="none"
        )
        for name, content in (("plain", table), ("encoded", categorical))
    )
    assert encoded.parts == plain.parts


@pytest.mark.parametrize(("name", "library"), [("a.zip", zipfile.ZipFile), ("a.tar.gz", tarfile.TarFile)])
def test_archive_is_opened_once_for_planning_and_once_for_reading(tmp_path, monkeypatch, name, library):
    members = {f"d{index % 7}/{index:03}.txt": f"Crate {index} came.".encode() for index in range(200, 0, -1)}
    url, initialize, opened = write_archive(tmp_path / name, members), library.__init__, []

    def count_and_initialize(archive, *arguments, **options):
        opened.append(archive)
        initialize(archive, *arguments, **options)

    monkeypatch.setattr(library, "__init__", count_and_initialize)
    output = annotate(url, tmp_path / "out", workers=1, part_size=1000, vectors="none")
    assert [(row["source"], row["text"].encode()) for row in output.rows] == sorted(members.items())
    assert 1 <= len(opened) <= 2
