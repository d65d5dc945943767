"""Sends SIGKILL to the driver or a worker at seeded random moments, and checks each rerun."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil


def start_run(options: argparse.Namespace, output: Path) -> subprocess.Popen:
    command = [sys.executable, "-P", "-m", "combo_beam.jobs", "annotate", options.corpus, "--output", output]
    settings = ["--workers", "2", "--device", "cpu", "--part-size", str(options.part_size)]
    return subprocess.Popen([*command, *settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def read_parts(output: Path) -> dict[Path, bytes]:
    return {path.relative_to(output): path.read_bytes() for path in output.glob("*/part-*")}


def get_file_stats(output: Path) -> set[tuple[Path, int, int]]:
    return {(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in output.glob("*/part-*")}


def check_condition(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


def kill_random_process(
    driver: subprocess.Popen, rng: random.Random
) -> tuple[str | None, list[psutil.Process]]:
    """Returns "driver", "worker" or None for the killed process, and the workers that were running."""
    with suppress(psutil.NoSuchProcess):
        if driver.poll() is None:
            workers = psutil.Process(driver.pid).children()
            if workers and rng.random() < 0.4:
                rng.choice(workers).kill()
                return "worker", workers
            driver.kill()
            return "driver", workers
    return None, []


def wait_until_dead(workers: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 20
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                check_condition(time.monotonic() < deadline, "a worker outlived its driver")
                time.sleep(0.02)


def run_drill(options: argparse.Namespace, temporary_directory: Path) -> None:
    start_time = time.monotonic()
    check_condition(
        start_run(options, temporary_directory / "whole").wait() == 0, "the undisturbed run failed"
    )
    duration, expected = time.monotonic() - start_time, read_parts(temporary_directory / "whole")
    rng, kills, runs = random.Random(options.seed), Counter(), 0
    while kills.total() < options.kills:
        runs += 1
        output, finished, status = temporary_directory / str(runs), set(), None
        while status != 0:
            driver, killed_role, workers = start_run(options, output), None, []
            while killed_role != "driver" and driver.poll() is None and kills.total() < options.kills:
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(rng.uniform(0.05, 0.7) * duration)
                killed_role, workers = kill_random_process(driver, rng)
                kills.update([killed_role] if killed_role else [])
                finished |= get_file_stats(output)
            status = driver.wait()
            check_condition(
                status == 0 or killed_role == "driver",
                f"a run that was not killed ended with status {status}",
            )
            wait_until_dead(workers)
            actual_parts = read_parts(output)
            check_condition(
                actual_parts.items() <= expected.items(), "a part differs from the undisturbed run's"
            )
            check_condition(finished <= get_file_stats(output), "a finished part was made again")
            check_condition(
                actual_parts == expected or not (output / "_SUCCESS").exists(), "_SUCCESS came early"
            )
            finished = get_file_stats(output)
        check_condition((output / "_SUCCESS").exists(), "a complete run has no _SUCCESS")
    print(f"Passed: {runs} run(s) of {len(expected)} files each, with these kills: {dict(kills)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--part-size", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as directory:
        run_drill(parser.parse_args(), Path(directory))
