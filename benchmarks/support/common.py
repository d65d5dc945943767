"""Loads the benchmarks' text, and measures the time and peak memory of commands."""

import gzip
import json
import platform
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

COMMAND = [sys.executable, "-P", "-m", "combo_beam.jobs"]
ANNOTATE = [*COMMAND, "annotate"]


def load_documents(files: Iterable[Path]) -> list[dict]:
    """Returns the distinct documents of the `*.jsonl.gz` files, shuffled."""
    records = {}
    for path in sorted(files):
        with gzip.open(path) as lines:
            records |= {record["text"]: record for record in map(json.loads, lines)}
    return random.Random(0).sample(list(records.values()), len(records))


def sample_documents(directory: Path, words: int) -> list[dict]:
    """Returns documents from `directory` that have `words` whitespace-separated words together."""
    selected, count = [], 0
    for record in load_documents(directory.glob("*.jsonl.gz")):
        selected.append(record)
        count += len(record["text"].split())
        if count >= words:
            return selected
    sys.exit(f"{directory} holds only {count:,} words in *.jsonl.gz")


def write_jsonl(path: Path, records: Sequence[dict]) -> Path:
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return path


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident size of the largest process."""


def measure_commands(*commands: Sequence, **options) -> Measurement:
    """Runs `commands` concurrently, and measures from their start to the last exit."""
    start_time, peak_kilobytes = time.perf_counter(), 0
    processes = [
        psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) for command in commands
    ]
    for process in processes:
        while process.poll() is None:
            with suppress(psutil.Error, OSError, TypeError):
                for member in [
                    member
                    for parent in processes
                    if parent.is_running()
                    for member in (parent, *parent.children(recursive=True))
                ]:
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    peak_kilobytes = max(peak_kilobytes, int(re.search(r"VmHWM:\s*(\d+)", status)[1]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        if process.returncode:
            sys.exit(f"{process.args} ended with status {process.returncode}")
    return Measurement(time.perf_counter() - start_time, peak_kilobytes * 1024 / 1e6)


def read_word_count(output: Path) -> int:
    return json.loads((output / "run.json").read_text())["counts"]["words"]


def describe_processor() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu_info)
    return f"{name[1] if name else platform.machine()}, {'with' if 'vnni' in cpu_info else 'without'} VNNI"
