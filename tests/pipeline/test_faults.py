"""Runs that are interrupted by signals, worker crashes, failing records and a full disk."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest
from process_utils import has_exited, start_process, wait_until
from run_helpers import COMMAND, PART_SIZE, ROOT, RunOutput, annotate, create_fault_environment, run_command
from sample_data import generate_documents, write_jsonl

from combo_beam import IncompleteError
from combo_beam.model.annotator import Annotator


def build_arguments(corpus, output_directory, worker_count=2):
    options = ["--part-size", PART_SIZE, "--workers", worker_count, "--device", "cpu"]
    return ["annotate", corpus, "-o", output_directory, *options]


def test_output_is_unchanged_by_repeated_kills(corpus):
    command = [
        sys.executable,
        ROOT / "benchmarks/kill_drill.py",
        corpus,
        "--kills",
        "6",
        "--part-size",
        "3000",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_killed_worker_is_replaced(corpus, reference, tmp_path):
    with start_process([*COMMAND, *build_arguments(corpus, tmp_path, worker_count=1)]) as driver:
        driver_process = psutil.Process(driver.pid)
        wait_until(lambda: list(tmp_path.glob("parquet/*")))
        (worker,) = driver_process.children()
        # A stopped worker is alive and cannot commit, so the part count holds until it is killed.
        worker.suspend()
        wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        assert len(list(tmp_path.glob(".combo-beam/*/done/*/*"))) < reference.counts["parts"]
        worker.kill()
        (replacement,) = wait_until(lambda: set(driver_process.children()) - {worker})
        assert replacement.pid != worker.pid
        assert has_exited(worker)
        assert driver.wait(120) == 0
    assert (RunOutput(tmp_path).parts, RunOutput(tmp_path).counts) == (reference.parts, reference.counts)


# DirectRunner's workers are threads of the driver, so it must have no child process.
@pytest.mark.parametrize(("runner", "child_count"), [("local", 2), ("DirectRunner", 0)])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_all_processes_and_prints_resume_hint(tmp_path, signal_number, runner, child_count):
    corpus = write_jsonl(tmp_path / "a.jsonl", generate_documents(30_000))
    with start_process(
        [*COMMAND, *build_arguments(corpus, tmp_path / "out"), "--runner", runner], stderr=subprocess.PIPE
    ) as driver:
        wait_until(lambda: list(tmp_path.glob("out/parquet/*")))
        workers = psutil.Process(driver.pid).children()
        assert len(workers) == child_count
        assert not any(map(has_exited, workers))
        if signal_number == signal.SIGINT:  # A terminal sends it to the whole process group.
            os.killpg(driver.pid, signal_number)
        else:
            os.kill(driver.pid, signal_number)
        _, stderr = driver.communicate(timeout=10)
        # The driver leads its process group. Signal 0 only checks whether the group still has a member.
        with pytest.raises(ProcessLookupError):
            os.killpg(driver.pid, 0)
    assert driver.returncode == 1
    assert "again to resume" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr
    assert all(map(has_exited, workers))
    assert not RunOutput(tmp_path / "out").has_success_file


def test_workers_exit_when_driver_is_killed(corpus, tmp_path):
    with start_process([*COMMAND, *build_arguments(corpus, tmp_path)]) as driver:
        wait_until(lambda: list(tmp_path.glob("parquet/*")))
        workers = psutil.Process(driver.pid).children()
        driver.kill()
        assert len(workers) == 2
        wait_until(lambda: all(map(has_exited, workers)), 10)


def test_only_the_record_that_crashes_its_worker_is_rejected(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [*generate_documents(2), {"text": "Pure poison."}])
    result = run_command(
        "annotate",
        path,
        "-o",
        tmp_path / "out",
        "--max-rejected",
        "50%",
        env=create_fault_environment(poison="poison"),
    )
    assert result.returncode == 0, result.stderr
    output = RunOutput(tmp_path / "out")
    assert {row["doc_id"] for row in output.rows} == {"doc0", "doc1"}
    assert [(rejection["line"], rejection["record"]) for rejection in output.rejected_records] == [
        (3, "Pure poison.")
    ]
    assert "signal 9" in output.rejected_records[0]["reason"]


def inject_annotation_failure(trigger, monkeypatch):
    original_annotate = Annotator.annotate

    def failing_annotate(self, records):
        if any(trigger in record.text for record in records):
            raise IndexError("injected failure")
        return original_annotate(self, records)

    monkeypatch.setattr(Annotator, "annotate", failing_annotate)


def test_only_the_record_that_raises_is_rejected(tmp_path, monkeypatch):
    records = generate_documents(40)
    records[17]["text"] = "Pure poison."
    inject_annotation_failure("poison", monkeypatch)
    output = annotate(write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "out", max_rejected=0.1)
    assert [rejection["line"] for rejection in output.rejected_records] == [18]
    assert (output.counts["records"], output.counts["annotated"], output.counts["documents"]) == (40, 39, 39)


def test_worker_failure_rejects_no_records(corpus, tmp_path, monkeypatch):
    inject_annotation_failure("", monkeypatch)
    with pytest.raises(IncompleteError, match="injected failure"):
        annotate(corpus, tmp_path, max_rejected=1)
    assert RunOutput(tmp_path).parts == {}


def test_full_disk_prints_one_line_and_run_is_resumable(corpus, reference, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = run_command(*build_arguments(corpus, tmp_path), preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert "insufficient disk space" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert annotate(corpus, tmp_path, part_size=PART_SIZE).parts == reference.parts


def test_local_run_neither_listens_nor_connects(corpus, tmp_path):
    log = tmp_path / "sockets.log"
    log.touch()
    connections = set()
    with start_process(
        [*COMMAND, *build_arguments(corpus, tmp_path / "out")], env=create_fault_environment(socket_log=log)
    ) as driver:
        driver_process = psutil.Process(driver.pid)
        while driver.poll() is None:
            # Polling also detects the sockets of C libraries, which bypass Python's audit hook.
            try:
                for process in (driver_process, *driver_process.children(recursive=True)):
                    connections |= {
                        connection
                        for connection in process.net_connections()
                        if connection.raddr or connection.status == psutil.CONN_LISTEN
                    }
            except psutil.Error:
                continue
    assert driver.returncode == 0
    assert not connections
    # urllib3 binds to the IPv6 loopback address at import, to detect IPv6 support.
    assert set(log.read_text().splitlines()) <= {"socket.bind ('::1', 0)"}
