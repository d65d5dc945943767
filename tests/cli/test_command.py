"""The `annotate` and `parse` commands, from arguments to output."""

import gzip
import json
import shutil
from collections import defaultdict
from compression import zstd

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from assertions import assert_outputs_agree, assert_rows_cover_text, assert_valid_conllu
from run_helpers import PART_SIZE, RunOutput, annotate, read_directory_tree, run_command
from sample_data import generate_documents, write_file, write_jsonl

import combo_beam
from combo_beam.jobs.cli import main
from combo_beam.jobs.console_output import describe_estimate
from combo_beam.model.backends.devices import count_usable_gpus
from combo_beam.model.bundles.resolution import SHIPPED_MODELS_DIRECTORY


def test_output_is_valid_complete_and_ordered(reference):
    assert_valid_conllu(reference.conllu)
    assert_outputs_agree(reference)
    rows = reference.rows
    records = generate_documents(300)
    assert list(dict.fromkeys(row["doc_id"] for row in rows)) == [record["id"] for record in records]
    for record in records:
        assert_rows_cover_text([row for row in rows if row["doc_id"] == record["id"]], record["text"])
    assert reference.has_success_file
    assert reference.counts["words"] == sum(len(row["form"]) for row in rows)
    assert reference.counts["parts"] == len(reference.parts) / 2 > 8


def test_pipeline_output_matches_in_process_annotator(reference, nlp):
    expected = pa.concat_tables(
        document.to_arrow() for document in nlp.pipe(record["text"] for record in generate_documents(300))
    )
    id_columns = ["doc_id", "sent_id", "source"]
    assert (
        pq.read_table(reference.directory / "parquet").drop_columns(id_columns).to_pylist()
        == expected.drop_columns(id_columns).to_pylist()
    )


def test_parquet_is_readable_by_pandas_and_duckdb(reference, nlp):
    frame = pd.read_parquet(reference.directory / "parquet")
    vectors = np.stack(frame["deprel_vector"][0])
    assert (vectors.dtype, vectors.shape) == (np.float32, (len(frame["form"][0]), 128))
    query = "select sum(len(form)), max(len(upos_vector[1])) from read_parquet(?)"
    with duckdb.connect() as connection:
        rows = connection.execute(query, [f"{reference.directory}/parquet/*"]).fetchall()
    assert rows == [(reference.counts["words"], 64)]
    metadata = pq.read_schema(next(reference.directory.glob("parquet/*"))).metadata
    assert metadata[b"combo_beam.model"].decode() == nlp.bundle.fingerprint


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_output_is_independent_of_worker_count(corpus, reference, tmp_path, workers):
    result = run_command(
        "annotate", corpus, "-o", tmp_path, "--workers", workers, "--part-size", PART_SIZE, "--device", "cpu"
    )
    assert result.returncode == 0, result.stderr
    assert f"Complete: {reference.counts['words']:,} words" in result.stdout
    assert RunOutput(tmp_path).parts == reference.parts


@pytest.mark.parametrize(
    ("codec", "suffix", "decompress"), [("gzip", "gz", gzip.decompress), ("zstd", "zst", zstd.decompress)]
)
def test_compressed_output_without_vectors_has_the_same_conllu(
    corpus, reference, tmp_path, codec, suffix, decompress
):
    output = annotate(corpus, tmp_path, part_size=PART_SIZE, compress=codec, vectors="none")
    parts = sorted(tmp_path.glob(f"conllu/*.conllu.{suffix}"))
    assert b"".join(decompress(path.read_bytes()) for path in parts).decode() == reference.conllu
    assert set(reference.rows[0]) - set(output.rows[0]) == {"upos_vector", "deprel_vector"}


def test_write_option_selects_the_output_format(corpus, tmp_path):
    output = annotate(corpus, tmp_path, write="parquet", limit=1)
    assert {name.split("/")[0] for name in output.parts} == {"parquet"}


@pytest.mark.parametrize("limit", [1, 3, 90, 303, 999])
def test_limit_selects_the_first_documents(tmp_path, limit):
    records = generate_documents(305)
    for name, file_records in {"a": records[:3], "b": records[3:303], "c": records[303:]}.items():
        write_jsonl(tmp_path / f"in/{name}.jsonl", file_records)
    rows = annotate(tmp_path / "in", tmp_path / "out", limit=limit, part_size=PART_SIZE, vectors="none").rows
    assert list(dict.fromkeys(row["doc_id"] for row in rows)) == [record["id"] for record in records[:limit]]


def test_dry_run_returns_an_estimate_and_writes_nothing(corpus, reference, tmp_path):
    estimate = combo_beam.annotate(corpus, tmp_path / "out", dry_run=True, part_size=PART_SIZE)
    assert estimate["sampled_words"] < estimate["words"] == pytest.approx(reference.counts["words"], rel=0.15)
    assert estimate["output_bytes"] == pytest.approx(sum(map(len, reference.parts.values())), rel=0.15)
    assert not (tmp_path / "out").exists()


def test_small_files_are_grouped_into_parts(tmp_path):
    for record in generate_documents(200):
        write_file(tmp_path / f"in/{record['id']}.txt", record["text"])
    output = annotate(tmp_path / "in", tmp_path / "out", part_size=20_000)
    assert output.counts["documents"] == 200
    assert 2 <= output.counts["parts"] <= 5


@pytest.mark.parametrize("progress", [True, False])
def test_skipped_files_are_logged_only_with_progress(tmp_path, caplog, progress):
    write_file(tmp_path / "in/a.txt", "Dogs bark.")
    write_file(tmp_path / "in/_notes.txt", "Cats purr.")
    annotate(tmp_path / "in", tmp_path / "out", progress=progress)
    levels = [record.levelname for record in caplog.records if "Skipping 1 file(s)" in record.getMessage()]
    assert levels == (["WARNING"] if progress else [])


def test_run_is_incomplete_while_rejections_exceed_max_rejected(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [*generate_documents(19), {"text": None}])
    result = run_command("annotate", path, "-o", tmp_path / "out")
    assert result.returncode == 1
    assert "rejected a.jsonl, line 20" in result.stdout
    assert not RunOutput(tmp_path / "out").has_success_file
    assert annotate(path, tmp_path / "out", max_rejected="5%").has_success_file


USAGE_ERRORS = {
    "missing.txt -o out": "missing.txt does not exist",
    "*.nothing -o out": "matches no input",
    "a.txt -o out --model en-slow": "unknown model",
    "a.txt -o out --model corrupt": "weights.safetensors does not match",
    "a.txt -o out --model future": "format 4",
    "a.txt -o out --device tpu": "unknown device",
    "a.txt -o occupied": "holds other files",
    "a.txt -o occupied --overwrite": "holds other files",
    "a.txt -o a.txt": "is a file",
    "a.txt -o a.txt/out": "cannot write",
    "a.txt -o out --format docx": "--format",
    "a.txt -o out --write csv": "--write",
    "a.txt -o out --encoding klingon": "--encoding",
    "a.txt -o out --workers 0": "--workers",
    "a.txt -o out --part-size 3": "--part-size",
    "a.txt -o out --max-rejected 7": "--max-rejected",
    "a.txt -o out --runner Teleport": "Teleport",
    "a.txt -o out --spark-master local": "--spark-master",
    "a.txt -o out -- --project=p": "no Beam options",
    "a.txt -o out --runner DirectRunner -- --direct_num_workers=many": "direct_num_workers",
    "a.txt -o out --runner SparkRunner --spark-master spark://cluster.example:7077": "a.txt is a local path",
    "a.txt -o out --runner SparkRunner -- --job_endpoint=localhost:1 --spark_job_server_jar=no.jar": "no.jar",
    "a.txt -o out --runner PortableRunner": "--job_endpoint",
    "a.txt -o out --runner DataflowRunner": "a.txt is a local path",
    **({} if count_usable_gpus() else {"a.txt -o out --device cuda": "no CUDA GPU"}),
}


@pytest.mark.parametrize("arguments", USAGE_ERRORS)
def test_usage_error_prints_one_line_and_changes_no_file(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_file(tmp_path / "a.txt", "Dogs bark.")
    write_file(tmp_path / "occupied/thesis.tex", "Years of work.")
    if "corrupt" in arguments:
        shutil.copytree(SHIPPED_MODELS_DIRECTORY / "en-fast", "corrupt")
        write_file(tmp_path / "corrupt/weights.safetensors", b"half")
    write_file(tmp_path / "future/bundle.json", json.dumps({"format_version": 4}))
    initial_files = read_directory_tree(tmp_path)
    with pytest.raises(SystemExit) as exit_info:
        main(["annotate", *arguments.split()])
    assert exit_info.value.code == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert USAGE_ERRORS[arguments] in line
    assert read_directory_tree(tmp_path) == initial_files
    assert not (tmp_path / "out").exists()


def test_parse_prints_conllu_or_a_tree(nlp):
    assert run_command("parse", "Dogs bark. We don't.").stdout == nlp("Dogs bark. We don't.").to_conllu()
    tree = run_command("parse", "--tree", input="\ufeffThe dogs chased a cat.\r\n").stdout
    assert tree.splitlines()[:3] == [
        "chased  VERB root",
        "\u251c\u2500 dogs  NOUN nsubj",
        "\u2502  \u2514\u2500 The  DET det",
    ]


def test_version_option_prints_the_release(reference):
    assert run_command("--version").stdout == f"combo-beam {reference.run_summary['combo_beam']}\n"


@pytest.mark.parametrize(
    ("byte_count", "expected"), [(999_400, "999 kB"), (999_600, "1 MB"), (999.7e6, "1 GB")]
)
def test_sizes_are_printed_without_an_exponent(byte_count, expected):
    estimate = defaultdict(int, input_bytes=byte_count)
    assert f" {expected}, " in describe_estimate(estimate, "out")
