"""Seeded fault injection: `fault_injection.py io|corruption [--trials N] [--seed N]`. Needs the `dev` extra.

`io` fails reads, listings and writes at random, with the exceptions that storage clients raise. Each run must
end with the bytes of an undisturbed run, or be incomplete and have them after resuming.
`corruption` truncates a compressed or Parquet input, or changes one byte. A complete run must lack no record.
"""

import argparse
import csv
import errno
import io
import itertools
import json
import logging
import random
import tempfile
from collections import Counter
from compression import zstd
from pathlib import Path

import aiohttp
import botocore.exceptions
import fsspec
import gcsfs.retry
import httpx
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from huggingface_hub.errors import HfHubHTTPError
from s3fs.errors import translate_boto_error

import combo_beam
from combo_beam.corpus import faults
from combo_beam.corpus.io.compression import CODECS
from combo_beam.model.bundles.resolution import SHIPPED_MODELS_DIRECTORY

RECORD_COUNT = 40
# A model in memory makes the default runner work in this process, where the faults are injected.
ANNOTATE_OPTIONS = {
    "model": "memory://model",
    "workers": 1,
    "device": "cpu",
    "progress": False,
    "part_size": 1000,
    "vectors": "none",
}
# The zstd command writes a checksum, and the library by default does not.
COMPRESSORS = {"": bytes} | {codec.extensions[0]: codec.compress for codec in CODECS.values()}
COMPRESSORS[".zst"] = lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


def create_client_error(rng: random.Random) -> Exception:
    def translate_s3_error(code: str, message: str) -> Exception:
        response = {"Error": {"Code": code, "Message": message}}
        return translate_boto_error(botocore.exceptions.ClientError(response, "GetObject"))

    request = httpx.Request("GET", "http://127.0.0.1/file")
    return rng.choice(
        [
            translate_s3_error("ExpiredToken", "The provided token has expired."),
            translate_s3_error("SlowDown", "Please reduce your request rate."),
            translate_s3_error("InternalError", "We encountered an internal error."),
            translate_s3_error("RequestTimeout", "The connection timed out."),
            botocore.exceptions.EndpointConnectionError(endpoint_url="http://127.0.0.1"),
            botocore.exceptions.ResponseStreamingError(error="Connection broken"),
            gcsfs.retry.HttpError({"code": 503, "message": "Backend Error"}),
            gcsfs.retry.HttpError({"code": 429, "message": "Too Many Requests"}),
            gcsfs.retry.ChecksumError("Checksum mismatch"),
            aiohttp.ClientPayloadError("Response payload is not completed"),
            aiohttp.ServerDisconnectedError(),
            aiohttp.ClientOSError(errno.ECONNRESET, "Connection reset by peer"),
            HfHubHTTPError("502 Bad Gateway", response=httpx.Response(502, request=request)),
            httpx.ReadTimeout("The read operation timed out"),
            fsspec.FSTimeoutError(),
            OSError("Forbidden"),
            EOFError(),
        ]
    )


class FaultSchedule:
    """Fails each operation with `probability`. Some failures begin an outage that outlasts the retries."""

    def __init__(self, rng: random.Random, probability: float, outage_probability: float = 0.0) -> None:
        self.rng, self._probability, self._outage_probability = rng, probability, outage_probability
        self._remaining_outage = self.fault_count = 0

    def is_failing(self) -> bool:
        if not self._remaining_outage and self.rng.random() < self._probability:
            self._remaining_outage = 30 if self.rng.random() < self._outage_probability else 1
        if is_failing := self._remaining_outage > 0:
            self._remaining_outage -= 1
            self.fault_count += 1
        return is_failing


class FlakyFileSystem(fsspec.AbstractFileSystem):
    """The local file system as a remote one, `flaky:///path`, whose operations fail as `schedule` says."""

    protocol = "flaky"
    root_marker = "/"
    schedule = FaultSchedule(random.Random(), 0)
    _local = LocalFileSystem()

    def call(self, operation, *arguments, **options):
        if not self.schedule.is_failing():
            return operation(*arguments, **options)
        if self.schedule.rng.random() < 0.3:  # The request takes effect, and its response is lost.
            operation(*arguments, **options)
        raise create_client_error(self.schedule.rng)

    def info(self, path, **options):
        return self.call(self._local.info, path)

    def ls(self, path, detail=True, **options):
        return self.call(self._local.ls, path, detail)

    def makedirs(self, path, exist_ok=False):
        self._local.makedirs(path, exist_ok)

    def cat_file(self, path, **options):
        return self.call(self._local.cat_file, path)

    def pipe_file(self, path, value, **options):
        self.call(self._local.pipe_file, path, value, **options)

    def cp_file(self, source, target, **options):
        self.call(self._local.cp_file, source, target)

    def rm_file(self, path):
        self.call(self._local.rm_file, path)

    def rm(self, path, recursive=False):
        self.call(self._local.rm, path, recursive)

    def _open(self, path, mode="rb", **options):
        return _FlakyFile(self.call(Path(path).read_bytes), self)


class _FlakyFile(io.BytesIO):
    def __init__(self, content: bytes, fs: FlakyFileSystem) -> None:
        super().__init__(content)
        self._fs = fs

    def read(self, size=-1):
        if self._fs.schedule.is_failing():
            return b""  # The connection closes early, and the client does not notice.
        return self._fs.call(super().read, min(size, 400))  # Short reads put faults in mid-file.


def create_texts(rng: random.Random) -> list[str]:
    nouns = ["barge", "heron", "miller", "crate", "lantern", "ferry"]
    return [
        f"The {rng.choice(nouns)} passed lock {index} at dawn with {rng.randrange(999)} sacks ."
        for index in range(RECORD_COUNT)
    ]


def serialize(format: str, texts: list[str], **parquet_options) -> bytes:
    records = [{"id": f"r{index}", "text": text} for index, text in enumerate(texts)]
    if format == "parquet":
        pq.write_table(
            pa.Table.from_pylist(records), sink := io.BytesIO(), row_group_size=16, **parquet_options
        )
        return sink.getvalue()
    if format in ("csv", "tsv"):
        writer = csv.writer(table := io.StringIO(), delimiter="," if format == "csv" else "\t")
        writer.writerows([["id", "text"], *(record.values() for record in records)])
        return table.getvalue().encode()
    if format in ("conllu", "conllx"):
        blanks = "\t_" * 8
        sentences = (
            "".join(f"{n}\t{form}{blanks}\n" for n, form in enumerate(text.split(), 1)) for text in texts
        )
        return "".join(sentence + "\n" for sentence in sentences).encode()
    if format == "wet":
        header = "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: a\r\nContent-Length: {}\r\n\r\n"
        return "".join(f"{header.format(len(text))}{text}\r\n\r\n" for text in texts).encode()
    lines = map(json.dumps, records) if format == "jsonl" else texts
    return "".join(line + ("\n\n" if format == "text" else "\n") for line in lines).encode()


def list_cases() -> list[tuple[str, str]]:
    """Returns each format with each codec, ordered so that any ten in a row have all formats and codecs."""
    formats = ["jsonl", "parquet", "csv", "tsv", "text", "lines", "tokens", "conllu", "conllx", "wet"]
    suffixes = list(COMPRESSORS)
    return [
        (format, suffixes[(index + offset) % len(suffixes)])
        for offset in range(len(suffixes))
        for index, format in enumerate(formats)
    ]


def read_parts(output: Path) -> dict[str, bytes]:
    return {str(path.relative_to(output)): path.read_bytes() for path in output.glob("*/part-*")}


def run_io_trial(directory: Path, format: str, suffix: str, rng: random.Random) -> Counter[str]:
    (directory / "in").mkdir()
    (directory / f"in/a.data{suffix}").write_bytes(COMPRESSORS[suffix](serialize(format, create_texts(rng))))
    expected = combo_beam.annotate(
        directory / "in", directory / "expected", format=format, **ANNOTATE_OPTIONS
    )
    expected_parts, output = read_parts(directory / "expected"), directory / "out"
    assert expected["counts"]["annotated"] == RECORD_COUNT, expected["counts"]

    def annotate() -> dict:
        return combo_beam.annotate(
            f"flaky://{directory}/in", f"flaky://{output}", format=format, **ANNOTATE_OPTIONS
        )

    schedule = FlakyFileSystem.schedule = FaultSchedule(
        rng, rng.choice([0.02, 0.1, 0.2]), rng.choice([0, 0.1])
    )
    try:
        report, outcome = annotate(), "complete"
    except combo_beam.IncompleteError:
        assert read_parts(output).items() <= expected_parts.items(), "a wrong part was committed"
        assert not (output / "_SUCCESS").exists() or read_parts(output) == expected_parts, (
            "_SUCCESS came early"
        )
        FlakyFileSystem.schedule = FaultSchedule(rng, 0)
        report, outcome = annotate(), "complete after resuming"
    assert (read_parts(output), report["counts"]) == (expected_parts, expected["counts"]), (
        "the output differs"
    )
    assert (output / "_SUCCESS").exists()
    return Counter({outcome: 1, "injected faults": schedule.fault_count})


def run_corruption_trial(directory: Path, format: str, suffix: str, rng: random.Random) -> Counter[str]:
    if not suffix:
        format = "parquet"
    texts, has_checksums = create_texts(rng), bool(suffix) or rng.random() < 0.5
    content = bytearray(COMPRESSORS[suffix](serialize(format, texts, write_page_checksum=has_checksums)))
    position = rng.randrange(len(content))
    if rng.random() < 0.3:
        del content[position:]
    else:
        content[position] ^= rng.randrange(1, 256)
    (path := directory / f"a.data{suffix}").write_bytes(content)
    try:
        report = combo_beam.annotate(path, directory / "out", format=format, **ANNOTATE_OPTIONS)
    except combo_beam.IncompleteError, combo_beam.UsageError:
        assert not (directory / "out/_SUCCESS").exists()
        return Counter(["refused or incomplete"])
    assert report["counts"]["annotated"] == RECORD_COUNT, f"records are missing: {report['counts']}"
    output_text = "".join(pq.read_table(directory / "out/parquet")["text"].to_pylist())
    if output_text.replace(" ", "") == "".join(texts).replace(" ", ""):
        return Counter(["complete and unchanged"])
    assert not has_checksums, "the text has changed"
    return Counter(["complete, with changed text in a Parquet page that has no checksum"])


def run_trials(kind: str, trial_count: int, seed: int) -> Counter[str]:
    """Returns how often each outcome occurred. Raises `AssertionError` for a trial that breaks its rule."""
    fsspec.register_implementation("flaky", FlakyFileSystem, clobber=True)
    fsspec.filesystem("memory").put(str(SHIPPED_MODELS_DIRECTORY / "en-fast"), "/model", recursive=True)
    run_trial = {"io": run_io_trial, "corruption": run_corruption_trial}[kind]
    outcomes: Counter[str] = Counter()
    for index, (format, suffix) in zip(range(trial_count), itertools.cycle(list_cases())):
        with tempfile.TemporaryDirectory() as directory:
            try:
                outcomes += run_trial(Path(directory), format, suffix, random.Random(f"{seed}-{index}"))
            except Exception as error:
                error.add_note(f"in trial {index} of seed {seed}, with {format}{suffix}")
                raise
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["io", "corruption"])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    faults.BACKOFF_SECONDS = (0,) * len(faults.BACKOFF_SECONDS)
    logging.disable(logging.ERROR)
    print(json.dumps(run_trials(arguments.kind, arguments.trials, arguments.seed)))
