"""Workers are bounded in memory and in time."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from process_utils import start_process, wait_until
from run_helpers import COMMAND, PART_SIZE, RunOutput, create_fault_environment, run_command
from sample_data import generate_documents, write_jsonl

from combo_beam.pipeline.worker.subprocesses import Supervisor, WorkerExited

_PEAK_MEMORY_SCRIPT = """
import resource, sys, combo_beam
{}
# This process's ru_maxrss would include the peak of the process that started it.
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
print(max(peak, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def measure_peak_bytes(code, *arguments):
    script = [sys.executable, "-P", "-c", _PEAK_MEMORY_SCRIPT.format(code), *arguments]
    return int(subprocess.check_output(script, text=True)) * 1024


@pytest.mark.parametrize("field", ["html", "id"])
def test_large_field_is_stored_once_per_record(tmp_path, field):
    text = " ".join(f"Crate {index} came late." for index in range(2000))
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": text, field: "x" * 1_000_000}])
    code = """
report = combo_beam.annotate(sys.argv[1], sys.argv[2], device="cpu", workers=1)
(document,) = combo_beam.read_output(sys.argv[2])
assert len(document) == len(document.to_arrow()) == report["counts"]["sentences"] >= 2000
assert len(document.meta.get("html", document.id)) == 1_000_000
combo_beam.report(sys.argv[2])
"""
    assert measure_peak_bytes(code, path, tmp_path / "out") < 1e9
    assert next(tmp_path.glob("out/parquet/*")).stat().st_size < 5e6


def test_stopped_worker_is_replaced(corpus, reference, tmp_path):
    options = ["--part-size", PART_SIZE, "--workers=1", "--device=cpu", "--worker-timeout=8"]
    with start_process([*COMMAND, "annotate", corpus, "-o", tmp_path, *options]) as driver:
        wait_until(lambda: list(tmp_path.glob("parquet/*")))
        (worker,) = psutil.Process(driver.pid).children()
        worker.send_signal(signal.SIGSTOP)
        assert len(RunOutput(tmp_path).parts) < len(reference.parts)
        assert driver.wait(120) == 0
    assert not worker.is_running()
    assert RunOutput(tmp_path).parts == reference.parts


def test_hung_worker_is_replaced(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [*generate_documents(3), {"text": "A deadlock."}])
    environment = create_fault_environment(hang="deadlock", hang_flag=tmp_path / "flag")
    result = run_command("annotate", path, "-o", tmp_path / "out", "--worker-timeout=8", env=environment)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "flag").exists()
    assert RunOutput(tmp_path / "out").counts["annotated"] == 4


def test_cluster_worker_exits_when_it_hangs():
    code = """
import time
from combo_beam.corpus.heartbeat import send_heartbeat
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.worker.watchdog import exit_if_hung

job = Job(None, "", None, (), worker_timeout=1, driver_id="another process")
with exit_if_hung(job):
    for _ in range(15):
        send_heartbeat()
        time.sleep(0.1)
time.sleep(1.5)
print("alive while busy and while idle", flush=True)
with exit_if_hung(job):
    time.sleep(100)
"""
    result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "alive while busy and while idle\n")
    assert "Timeout" in result.stderr


class Unpicklable:
    def __reduce__(self):
        return int, ("not a number",)


def send_unpicklable(parent):
    parent.send(Unpicklable())
    parent.receive()


def stop_process(parent):
    parent.send("stopping")
    os.kill(os.getpid(), signal.SIGSTOP)


def test_unpicklable_message_terminates_worker():
    with Supervisor(timeout_seconds=600) as supervisor:
        supervisor.start_worker(send_unpicklable)
        assert "cannot be unpickled" in supervisor.receive()[1].reason


def test_large_message_to_a_stopped_worker_does_not_block():
    with Supervisor(timeout_seconds=1) as supervisor:
        worker = supervisor.start_worker(stop_process)
        assert supervisor.receive() == (worker, "stopping")
        worker.send(bytes(10_000_000))
        assert supervisor.receive() == (
            worker,
            WorkerExited("the worker made no progress for 1 s (see --worker-timeout)"),
        )
