"""Times `annotate` on a GPU and on the same machine's cores, with several numbers of workers."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from support.common import (
    ANNOTATE,
    describe_processor,
    load_documents,
    measure_commands,
    read_word_count,
    write_jsonl,
)

from combo_beam.pipeline.worker.resources import count_usable_cores


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    corpus = write_jsonl(directory / "all.jsonl", load_documents(options.texts))
    print(
        f"{torch.cuda.get_device_name()}; {describe_processor()}; "
        f"{count_usable_cores()} cores; {options.model}"
    )
    for device in options.devices:
        for worker_count in options.workers:
            settings = [f"--model={options.model}", f"--device={device}", f"--workers={worker_count}"]
            command = [*ANNOTATE, corpus, "-o", directory / "out", "--overwrite", *settings]
            measurement, word_count = (
                measure_commands(command, stderr=subprocess.DEVNULL),
                read_word_count(directory / "out"),
            )
            # The earliest parts overlap the other workers' start.
            commit_times = sorted(part.stat().st_mtime for part in (directory / "out/conllu").iterdir())
            steady_rate = (
                word_count
                * (len(commit_times) - 1 - worker_count)
                / len(commit_times)
                / (commit_times[-1] - commit_times[worker_count])
            )
            print(
                f"  {device:<5}{worker_count:3} workers: "
                f"{word_count:,} words in {measurement.seconds:5.1f} s, "
                f"{word_count / measurement.seconds:9,.0f} a second, {steady_rate:9,.0f} once started, "
                f"{measurement.megabytes:,.0f} MB a process",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+", help="*.jsonl.gz files")
    parser.add_argument("--model", default="en-fast")
    parser.add_argument("--devices", nargs="+", default=["cuda", "cpu"])
    parser.add_argument("--workers", type=int, nargs="+", default=[4, 8, count_usable_cores()])
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args(), Path(temporary_directory))
