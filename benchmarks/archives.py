"""Times `annotate` on many small files in a directory, and on the same files in a zip and a tar archive."""

import argparse
import statistics
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from support.common import ANNOTATE, describe_processor, load_documents, measure_commands


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    (directory / "files").mkdir()
    with (
        zipfile.ZipFile(directory / "a.zip", "w", zipfile.ZIP_DEFLATED) as zip_archive,
        tarfile.open(directory / "a.tar.gz", "w:gz") as tar_archive,
    ):
        for index, record in enumerate(load_documents(options.texts)[: options.files]):
            (path := directory / f"files/{index}.txt").write_text(record["text"], "utf-8")
            zip_archive.write(path, path.name)
            tar_archive.add(path, path.name)
    inputs = {
        "directory": directory / "files",
        "zip": f"zip://*.txt::{directory}/a.zip",
        "tar.gz": f"tar://*.txt::{directory}/a.tar.gz",
    }
    seconds: dict[str, list[float]] = {name: [] for name in inputs}
    for _ in range(options.rounds):
        for name, pattern in inputs.items():
            command = [*ANNOTATE, pattern, "-o", directory / "out", "--overwrite", "--device=cpu"]
            seconds[name].append(measure_commands(command, stderr=subprocess.DEVNULL).seconds)
    print(f"{describe_processor()}; {index + 1:,} files; median of {options.rounds} rounds.")
    for name, times in seconds.items():
        print(f"  {name:<10}{statistics.median(times):6.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+", help="*.jsonl.gz files of short documents")
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args(), Path(temporary_directory))
