"""Runs Spark on the loopback interface. `make peers` builds Beam's job server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pyspark.sql
import pytest
from process_utils import find_free_port, is_listening, start_process, wait_until
from run_helpers import COMMAND, PART_SIZE, PEERS, ROOT, RunOutput, annotate, get_file_stats, run_command
from sample_data import generate_documents, write_file, write_jsonl

from combo_beam import UsageError
from combo_beam.pipeline.runners.beam import BeamRunner
from combo_beam.pipeline.settings import Job, Settings

pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
JOB_SERVER = PEERS / "beam-spark/job-server.jar"
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture
def event_directory(tmp_path, monkeypatch):
    """The directory of Spark's event log, which is written only if Spark reads SPARK_CONF_DIR."""
    directory = tmp_path / "events"
    directory.mkdir()
    settings = (
        f"spark.ui.enabled false\nspark.eventLog.enabled true\nspark.eventLog.dir {directory.as_uri()}\n"
    )
    settings += "spark.eventLog.compress false\nspark.eventLog.rolling.enabled false\n"
    monkeypatch.setenv(
        "SPARK_CONF_DIR", str(write_file(tmp_path / "conf/spark-defaults.conf", settings).parent)
    )
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    return directory


def read_event_log(event_directory):
    return "".join(path.read_text() for path in event_directory.glob("[!.]*"))


def build_options(output):
    return ["-o", output, "--part-size", PART_SIZE, "--device", "cpu"]


def test_user_options_take_precedence_and_secrets_stay_off_command_line(tmp_path, monkeypatch):
    write_file(tmp_path / "spark-defaults.conf", "spark.master=local[9]\nspark.hadoop.key  a secret\n")
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    jar = f"--spark_job_server_jar={write_file(tmp_path / 'server.jar', '')}"
    # These values equal Beam's defaults, and must still count as set by the user.
    runner = BeamRunner("SparkRunner", "local[4]", ["--sdk_worker_parallelism=1", jar])
    runner.prepare(Job("out", "", Settings("fingerprint"), ("en-fast",)), [])
    beam_options = runner._options.get_all_options()
    assert (beam_options["spark_master_url"], beam_options["sdk_worker_parallelism"]) == ("local[4]", "1")
    assert "a secret" not in str(beam_options)


def test_unsupported_java_version_is_named_in_error(corpus, tmp_path):
    with pytest.raises(UsageError, match=r"Java \d\d; build one for Spark 4"):
        annotate(corpus, tmp_path / "out", runner="SparkRunner")


@pytest.mark.skipif(not JOB_SERVER.exists(), reason="needs `make peers`")
def test_beam_spark_runner_output_matches_reference(corpus, reference, tmp_path, event_directory):
    runner_options = ["--runner", "SparkRunner", "--workers", 1, "--", f"--spark_job_server_jar={JOB_SERVER}"]
    result = run_command("annotate", corpus, *build_options(tmp_path / "out"), *runner_options)
    assert result.returncode == 0, result.stderr
    assert (RunOutput(tmp_path / "out").parts, RunOutput(tmp_path / "out").counts) == (
        reference.parts,
        reference.counts,
    )
    assert "SparkListenerTaskEnd" in read_event_log(event_directory)


def test_pyspark_output_with_new_session_matches_reference(corpus, reference, tmp_path, event_directory):
    result = run_command("annotate", corpus, *build_options(tmp_path / "out"), "--runner", "pyspark")
    assert result.returncode == 0, result.stderr
    assert RunOutput(tmp_path / "out").parts == reference.parts
    assert list(event_directory.iterdir())


def test_spark_submit_reuses_existing_session(corpus, reference, tmp_path, event_directory):
    submit_command = [
        Path(pyspark.__file__).parent / "bin/spark-submit",
        "--conf",
        "spark.app.name=named-by-conf",
    ]
    environment = os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
    }
    script = [ROOT / "examples/spark_session.py", corpus, tmp_path / "out"]
    result = subprocess.run([*submit_command, *script], capture_output=True, text=True, env=environment)
    assert f"{reference.counts['words']} words" in result.stdout, result.stderr[-3000:]
    assert [row["head"] for row in RunOutput(tmp_path / "out").rows] == [
        row["head"] for row in reference.rows
    ]
    assert "named-by-conf" in read_event_log(event_directory)


def test_parquet_output_is_readable_by_spark(pair_output, event_directory):
    with pyspark.sql.SparkSession.builder.master("local[1]").getOrCreate() as spark:
        rows = spark.read.parquet(str(pair_output.directory / "parquet")).limit(150).collect()
    expected = {row["sent_id"]: row for row in pair_output.rows}
    assert [row.asDict() for row in rows] == [expected[row.sent_id] for row in rows] != []


def test_cluster_resumes_local_run_despite_killed_executor(tmp_path, event_directory):
    corpus = write_jsonl(tmp_path / "a.jsonl", generate_documents(2500))
    output_directory = tmp_path / "out"
    port = find_free_port()
    expected = annotate(corpus, tmp_path / "uninterrupted", part_size=PART_SIZE)
    with start_process(
        [*COMMAND, "annotate", corpus, *build_options(output_directory), "--workers", 1], **DISCARD_OUTPUT
    ):
        wait_until(lambda: len(get_file_stats(output_directory)) > 2)
    local_parts = get_file_stats(output_directory)

    runner_options = ["--runner", "pyspark", "--spark-master", f"spark://127.0.0.1:{port}"]
    with start_process(
        [sys.executable, ROOT / "deploy/spark/local_cluster.py", "--port", port], **DISCARD_OUTPUT
    ) as cluster:
        wait_until(lambda: is_listening(port))
        with start_process(
            [*COMMAND, "annotate", corpus, *build_options(output_directory), *runner_options]
        ) as driver:
            wait_until(lambda: len(get_file_stats(output_directory)) > len(local_parts) + 4, 200)
            daemons = psutil.Process(cluster.pid).children()
            executors = [child for daemon in daemons for child in daemon.children()]
            next(executor for executor in executors if executor.children()).kill()
            parts_before_kill = get_file_stats(output_directory)
            assert driver.wait(300) == 0
    assert (RunOutput(output_directory).parts, RunOutput(output_directory).counts) == (
        expected.parts,
        expected.counts,
    )
    assert local_parts.items() <= parts_before_kill.items() <= get_file_stats(output_directory).items()
    assert "SparkListenerExecutorRemoved" in read_event_log(event_directory)
