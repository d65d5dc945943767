"""Runs combo-beam in tests, and reads its output."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import pytest
from sample_data import serialize_jsonl, write_file

import combo_beam
from combo_beam.pipeline.runners import local

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data in ../shared/data")
PEERS = ROOT / ".peers"
COMMAND = [sys.executable, "-P", "-m", "combo_beam.jobs"]
PART_SIZE = 8_000


@dataclass
class RunOutput:
    """Reads the local output `directory` of a run, independently of the package's own reader."""

    directory: Path

    @property
    def run_summary(self):
        return json.loads((self.directory / "run.json").read_text())

    @property
    def counts(self):
        return self.run_summary["counts"]

    @property
    def has_success_file(self):
        return (self.directory / "_SUCCESS").exists()

    @property
    def parts(self):
        return {
            path.relative_to(self.directory).as_posix(): path.read_bytes()
            for path in sorted(self.directory.glob("*/part-*"))
        }

    @property
    def conllu(self):
        return "".join(path.read_bytes().decode() for path in sorted(self.directory.glob("conllu/*.conllu")))

    @property
    def rows(self):
        return [
            row
            for path in sorted(self.directory.glob("parquet/*"))
            for row in pq.read_table(path).to_pylist()
        ]

    @property
    def doc_ids(self):
        return list(dict.fromkeys(row["doc_id"] for row in self.rows))

    @property
    def rejected_records(self):
        paths = sorted(self.directory.glob("rejected/*"))
        return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def annotate(inputs, output, **options):
    """Calls `combo_beam.annotate` on the CPU with no progress bar, and returns the `RunOutput`.

    Unless `options` name a `runner`, the local runner works in this process, which avoids starting workers.
    """
    in_process = mock.patch.object(local, "must_run_in_process", lambda *_: True)
    with nullcontext() if "runner" in options else in_process:
        combo_beam.annotate(inputs, output, **{"device": "cpu", "progress": False} | options)
    return RunOutput(Path(output))


def annotate_pairs(directory, records, **options):
    """Annotates the premise and hypothesis of `records` under `directory`, and returns the `RunOutput`."""
    options = {"text_key": ["premise", "hypothesis"], "vectors": "upos,deprel,word"} | options
    return annotate_content(directory, "pairs.jsonl", serialize_jsonl(records), **options)


def annotate_content(directory, name, content, **options):
    """Writes `content` to `directory / name`, annotates it with any rejections allowed, and returns the
    `RunOutput`.
    """
    return annotate(write_file(directory / name, content), directory / "out", **{"max_rejected": 1} | options)


def run_command(*arguments, **options):
    """Runs `combo-beam` with `arguments` in a subprocess, and returns the `CompletedProcess`."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def read_directory_tree(directory):
    """Returns the bytes of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_fault_environment(*first_on_path, **faults):
    """Returns environment variables that activate `faults/sitecustomize.py`.

    Args:
        *first_on_path: Directories to put first on PYTHONPATH.
        **faults: Fault settings. Each `name=value` becomes the variable `TEST_<NAME>`.
    """
    path = os.pathsep.join(map(str, [*first_on_path, ROOT / "tests/faults"]))
    return (
        os.environ
        | {"PYTHONPATH": path}
        | {f"TEST_{name.upper()}": str(value) for name, value in faults.items()}
    )


@contextmanager
def skip_if_hub_unavailable():
    """Skips the test if the block fails because a Hugging Face download is unavailable."""
    try:
        yield
    except combo_beam.UsageError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip("needs Hugging Face")


def get_file_stats(directory):
    """Returns the inode and modification time of each part in `directory`. Rewriting a part changes them."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.glob("*/part-*")}
