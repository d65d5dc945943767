"""A run that ends with `_SUCCESS` has every input record in its output or its counts."""

import bz2
import errno
import gzip
import lzma
import os
from compression import zstd

import fsspec
import pytest
from run_helpers import RunOutput, annotate, annotate_content, get_file_stats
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
from combo_beam.corpus.io import verified_file
from combo_beam.model.annotator import Annotator
from combo_beam.model.inference.predictor import Predictor
from combo_beam.pipeline import corpus_pipeline as graph

pytestmark = pytest.mark.usefixtures("no_backoff")
RECORDS = generate_documents(60)
IDS = [record["id"] for record in RECORDS]
CONTENT = serialize_jsonl(RECORDS).encode()
SMALL_PARTS = {"part_size": 1000, "workers": 1, "vectors": "none"}
WORD_LINE = "{}\tword\t_\t_\t_\t_\t{}\tdep\t_\t_\n"


@pytest.fixture
def small_fetches(monkeypatch):
    for name in ("_LOCAL_FETCH_SIZES", "_REMOTE_FETCH_SIZES"):
        monkeypatch.setattr(verified_file, name, (1000, 1000))


@pytest.mark.parametrize("failure_count", [3, 100])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.parquet", serialize_parquet(RECORDS, row_group_size=10)), ("a.jsonl.gz", gzip.compress(CONTENT, 0))],
    ids=["parquet", "gzip"],
)
def test_expired_s3_token_in_mid_file_loses_no_row(
    s3, small_fetches, tmp_path, monkeypatch, name, content, failure_count
):
    import s3fs

    s3.pipe_file(url := f"s3://bucket/expired/{name}", content)
    fetch_range, failures = s3fs.S3File._fetch_range, []

    def fetch_or_fail(file, start, end):
        if len(content) * 0.3 < start < len(content) * 0.6 and len(failures) < failure_count:
            failures.append(start)
            raise PermissionError("The provided token has expired.")
        return fetch_range(file, start, end)

    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3File, "_fetch_range", fetch_or_fail)
        if failure_count > 3:
            with pytest.raises(IncompleteError, match=f"{name}.*expired"):
                annotate(url, tmp_path, **SMALL_PARTS)
            assert RunOutput(tmp_path).rejected_records == []
        else:
            annotate(url, tmp_path, **SMALL_PARTS)
    assert len(failures) >= 3
    assert annotate(url, tmp_path, **SMALL_PARTS).doc_ids == IDS


def test_connection_that_closes_in_mid_body_is_retried(http_server, tmp_path):
    http_server.files["/a.jsonl"], limits = CONTENT, [len(CONTENT) // 2] * 3
    http_server.get_body_limit = lambda size: limits.pop() if limits else size
    assert annotate(f"{http_server.url}/a.jsonl", tmp_path).doc_ids == IDS
    assert not limits


@pytest.mark.parametrize(("suffix", "compress"), [("xz", lzma.compress), ("bz2", bz2.compress)])
def test_padding_between_streams_is_skipped(tmp_path, suffix, compress):
    streams = [compress(serialize_jsonl(RECORDS[start : start + 20]).encode()) for start in (0, 20, 40)]
    content = streams[0] + bytes(4) + streams[1] + bytes(200_000) + streams[2] + bytes(8)
    assert annotate_content(tmp_path, f"a.jsonl.{suffix}", content).doc_ids == IDS


@pytest.mark.parametrize("position", [0, 5, 40])
@pytest.mark.parametrize(
    ("suffix", "compress"), [("xz", lzma.compress), ("bz2", bz2.compress), ("zst", zstd.compress)]
)
def test_corrupt_later_stream_makes_the_run_incomplete(tmp_path, suffix, compress, position):
    second_stream = bytearray(compress(CONTENT))
    second_stream[0 if suffix == "zst" else position] ^= 1
    with pytest.raises(IncompleteError, match=rf"a\.jsonl\.{suffix}"):
        annotate_content(
            tmp_path, f"a.jsonl.{suffix}", compress(serialize_jsonl(RECORDS[:2]).encode()) + second_stream
        )
    assert RunOutput(tmp_path / "out").doc_ids[:2] == IDS[:2]


def test_empty_compressed_file_is_corrupt(tmp_path):
    with pytest.raises(IncompleteError, match="the file is empty"):
        annotate_content(tmp_path, "a.jsonl.gz", b"")


@pytest.mark.parametrize("pattern", ["a.jsonl", "", "*.jsonl"])
def test_gcs_object_with_content_encoding_is_refused(gcs, tmp_path, pattern):
    gcs.pipe_file(
        "bucket/encoded/a.jsonl", gzip.compress(CONTENT), fixed_key_metadata={"content_encoding": "gzip"}
    )
    with pytest.raises(UsageError, match=r"a\.jsonl has `Content-Encoding: gzip`"):
        annotate(f"gs://bucket/encoded/{pattern}", tmp_path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_http_content_encoding_is_decoded_once(http_server, tmp_path, name):
    http_server.files[f"/{name}"] = gzip.compress(CONTENT)
    http_server.headers["Content-Encoding"] = "gzip"
    assert annotate(f"{http_server.url}/{name}", tmp_path).doc_ids == IDS


@pytest.mark.parametrize("size_error", [-100, 100])
def test_wrong_listed_size_stops_the_run(tmp_path, monkeypatch, size_error):
    fs = fsspec.filesystem("memory")
    fs.pipe_file("/sized/a.jsonl", CONTENT)
    get_info = fs.info
    monkeypatch.setattr(
        type(fs), "info", lambda _, path, **__: get_info(path) | {"size": len(CONTENT) + size_error}
    )
    with pytest.raises(IncompleteError, match="listed size"):
        annotate("memory://sized/a.jsonl", tmp_path)


@pytest.mark.parametrize("stage", ["load", "first use"])
def test_model_that_fails_to_load_rejects_no_record(toy_model, tmp_path, monkeypatch, stage):
    german = {"id": "de", "text": "Der Hund bellt, und die Katze schl\u00e4ft schon seit dem Morgen."}
    path = write_jsonl(tmp_path / "a.jsonl", [*RECORDS[:5], german])
    options = {"model": ["en-fast", f"de={toy_model}"], "max_rejected": 1}
    method_name = {"load": "__init__", "first use": "annotate"}[stage]
    original_method, fingerprint = getattr(Predictor, method_name), combo_beam.load(toy_model).fingerprint

    def fail_for_german_model(model, first_argument, *arguments):
        if getattr(model, "bundle", first_argument).fingerprint == fingerprint:
            raise RuntimeError("invalid header in model.safetensors")
        return original_method(model, first_argument, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, method_name, fail_for_german_model)
        with pytest.raises(IncompleteError, match="invalid header"):
            annotate(path, tmp_path / "out", **options)
    assert RunOutput(tmp_path / "out").parts == {}
    assert annotate(path, tmp_path / "out", **options).doc_ids == [*IDS[:5], "de"]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)"),
        RuntimeError("[ONNXRuntimeError] : 1 : FAIL : Failed to allocate memory for requested buffer"),
        OSError(errno.EIO, "Input/output error"),
    ],
    ids=["host", "cuda", "cublas", "onnxruntime", "disk"],
)
def test_environment_fault_on_one_record_does_not_reject_it(tmp_path, monkeypatch, error):
    path, original_annotate = write_jsonl(tmp_path / "a.jsonl", RECORDS[:8]), Annotator.annotate

    def fail_on_one_record(annotator, records):
        if any(record.origin.doc_id == "doc3" for record in records):
            raise error
        return original_annotate(annotator, records)

    with monkeypatch.context() as patch:
        patch.setattr(Annotator, "annotate", fail_on_one_record)
        with pytest.raises(IncompleteError, match=type(error).__name__):
            annotate(path, tmp_path / "out", max_rejected=1)
    assert annotate(path, tmp_path / "out").doc_ids == IDS[:8]


def change_after_first_part(monkeypatch, change):
    write_part = graph.write_part

    def write_and_change(job, part):
        if part.id == (0, 0, 0):
            change()
        return write_part(job, part)

    monkeypatch.setattr(graph, "write_part", write_and_change)


@pytest.mark.parametrize("change", ["empty", "remove", "append"])
def test_small_file_that_changes_during_the_run_is_named(tmp_path, monkeypatch, change):
    write_jsonl(tmp_path / "in/a.jsonl", RECORDS[:10])
    path = write_file(tmp_path / "in/b.txt", "Dogs bark.")
    changes = {
        "empty": lambda: write_file(path, ""),
        "remove": path.unlink,
        "append": lambda: write_file(path, "Dogs bark. Go."),
    }
    change_after_first_part(monkeypatch, changes[change])
    with pytest.raises(IncompleteError, match=r"b\.txt (has changed|was removed)"):
        annotate(tmp_path / "in", tmp_path / "out", **SMALL_PARTS)


@pytest.mark.parametrize("is_in_place", [True, False])
def test_large_file_replaced_at_the_same_size_is_never_mixed(tmp_path, monkeypatch, is_in_place):
    content = serialize_jsonl(record | {"padding": "x" * 40_000} for record in RECORDS)
    path = write_file(tmp_path / "a.jsonl", content)

    def replace_file():
        target = path if is_in_place else tmp_path / "new"
        write_file(target, content.replace("doc", "new")).replace(path)

    change_after_first_part(monkeypatch, replace_file)
    with pytest.raises(IncompleteError, match=r"a\.jsonl has changed"):
        annotate(path, tmp_path / "out", **SMALL_PARTS)
    assert set(RunOutput(tmp_path / "out").doc_ids) < set(IDS)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_archive_member_that_changes_between_attempts_is_named(tmp_path, name):
    url = write_archive(tmp_path / name, {"inner.jsonl": CONTENT})
    annotate(url, tmp_path / "out", **SMALL_PARTS)
    write_archive(tmp_path / name, {"inner.jsonl": CONTENT.replace(b"doc", b"new")})
    with pytest.raises(UsageError, match=r"inner\.jsonl.* has changed"):
        annotate(url, tmp_path / "out", **SMALL_PARTS)


@pytest.mark.parametrize("validator", ["Last-Modified", "ETag", None])
def test_http_file_that_changes_between_attempts_is_named(http_server, tmp_path, validator):
    def publish(content, version):
        http_server.files["/a.jsonl"], http_server.headers = (
            content,
            {validator: version} if validator else {},
        )

    publish(CONTENT, "Mon, 04 Jan 2027 10:00:00 GMT")
    assert annotate(f"{http_server.url}/a.jsonl", tmp_path, **SMALL_PARTS).doc_ids == IDS
    publish(CONTENT.replace(b"doc", b"new"), "Tue, 05 Jan 2027 10:00:00 GMT")
    with pytest.raises(UsageError, match=r"a\.jsonl has changed"):
        annotate(f"{http_server.url}/a.jsonl", tmp_path, **SMALL_PARTS)


@pytest.mark.parametrize("corruption", ["header", "truncation"])
def test_tar_with_an_unreadable_later_member_is_refused(tmp_path, corruption):
    url = write_archive(path := tmp_path / "a.tar", {"a.txt": b"One.", "b.txt": b"Two."})
    content = path.read_bytes()
    write_file(path, content[:1024] + (b"X" + content[1025:] if corruption == "header" else b""))
    with pytest.raises(UsageError, match=r"a\.tar is corrupt"):
        annotate(url, tmp_path / "out")


def test_zip_member_with_a_wrong_checksum_makes_the_run_incomplete(tmp_path):
    url = write_archive(path := tmp_path / "a.zip", {"a.txt": b"One fish.", "b.txt": b"Two fish."})
    write_file(path, path.read_bytes().replace(b"Two", b"Owt"))
    with pytest.raises(IncompleteError, match=r"b\.txt.*CRC"):
        annotate(url, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.txt", b"A line of old text.\n" * 5000 + b"Caf\xe9.\n"),
        ("b.json", "[" + serialize_jsonl(generate_documents(5000)).replace("\n", ",").rstrip(",") + "]\n"),
        ("b.conllu", "".join(WORD_LINE.format(n, 0) for n in range(1, 2500)) + "\n"),
    ],
    ids=["cp1252", "array", "long sentence"],
)
def test_max_rejected_applies_to_bytes(tmp_path, name, content):
    write_jsonl(tmp_path / "in/a.jsonl", ({"text": f"Crate {index} arrived."} for index in range(400)))
    write_file(tmp_path / "in" / name, content)
    with pytest.raises(IncompleteError, match=f"bytes were rejected.*{name}") as raised:
        annotate(tmp_path / "in", tmp_path / "out", part_size=1_000_000)
    assert raised.value.report["counts"]["rejected"] == 1
    assert raised.value.report["bytes"]["rejected"] == pytest.approx(len(content), abs=2)
    assert annotate(tmp_path / "in", tmp_path / "out", max_rejected=1).has_success_file


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", serialize_jsonl(RECORDS[:3])[:-20]),
        ("a.jsonl", '{"text": "Fine."}\n{"text": "Caf\u00e9'.encode()[:-1]),
        ("a.csv", 'id,text\n1,Fine.\n2,"Cut, in'),
        ("a.csv", "id,text,label\n1,Fine.,a\n2,Cut in"),
        ("a.conllu", WORD_LINE.format(1, 0) + "\n1\two"),
        ("a.conllu", WORD_LINE.format(1, 0) + "\n" + WORD_LINE.format(1, 2)),
    ],
)
def test_plain_file_cut_in_its_last_record_is_incomplete(tmp_path, name, content):
    with pytest.raises(IncompleteError, match=f"{name}: unexpected end of file"):
        annotate_content(tmp_path, name, content)
    assert RunOutput(tmp_path / "out").rows


def test_invalid_last_line_with_a_line_break_is_only_rejected(tmp_path):
    assert (
        annotate_content(tmp_path, "a.jsonl", serialize_jsonl(RECORDS[:3])[:-20] + "\n").counts["rejected"]
        == 1
    )


@pytest.mark.parametrize("stray_name", [".combo-beam.log", ".combo-beam-cache/x", ".combo-beam/notes"])
def test_stray_hidden_file_does_not_hide_its_directory(tmp_path, stray_name):
    for name in ("a/x.txt", "b/y.txt", f"b/{stray_name}"):
        write_file(tmp_path / "in" / name, "Dogs bark.")
    assert annotate(tmp_path / "in", tmp_path / "out").doc_ids == ["a/x.txt:1", "b/y.txt:1"]


def test_unlistable_subdirectory_is_an_error(tmp_path, monkeypatch):
    for name in ("a/x.txt", "b/y.txt"):
        write_file(tmp_path / "in" / name, "Dogs bark.")
    scan_directory = os.scandir

    def scan_or_deny(path):
        if str(path).endswith("in/b"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", scan_or_deny)
    with pytest.raises(UsageError, match=r"in/b.*Permission denied"):
        annotate(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("kind", ["parquet", "conllu"])
@pytest.mark.parametrize("runner", ["local", "DirectRunner"])
def test_verify_recreates_a_part_that_was_overwritten_at_the_same_size(tmp_path, kind, runner):
    path = write_jsonl(tmp_path / "a.jsonl", RECORDS[:20])
    expected = annotate(path, tmp_path / "out", **SMALL_PARTS).parts
    part = sorted((tmp_path / "out" / kind).iterdir())[1]
    content = part.read_bytes()
    write_file(part, bytes(len(content)) if runner == "local" else content[:200] + bytes(100) + content[300:])
    for read in (lambda output: list(combo_beam.read_output(output)), combo_beam.report)[
        : 1 + (kind == "parquet")
    ]:
        with pytest.raises(UsageError, match=f"{part.name} is corrupt.*--verify"):
            read(tmp_path / "out")
    before = get_file_stats(tmp_path / "out")
    assert annotate(path, tmp_path / "out", verify=True, runner=runner, **SMALL_PARTS).parts == expected
    assert {
        file.stem for file, stamp in get_file_stats(tmp_path / "out").items() if before[file] != stamp
    } == {part.stem}
