"""Default pipeline options for Beam's SparkRunner."""

import atexit
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from combo_beam.corpus.errors import UsageError
from combo_beam.pipeline.settings import Job

_SPARK_3_MAX_JAVA_VERSION = 22  # Later versions reject Hadoop's call to Subject.getSubject.
_SETTING_PATTERN = re.compile(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*?)[ \t]*$", re.MULTILINE)


def configure_spark(job: Job, user_options: Mapping[str, Any]) -> tuple[dict[str, object], dict[str, object]]:
    """Validates a SparkRunner job, and chooses the options that the user did not set.

    Args:
        job: The job, with its `worker_count` chosen.
        user_options: The Beam options that the user set, keyed by name.

    Returns:
        The default options; and the overrides, which extend the user's values and replace them.

    Raises:
        UsageError: The job server's JAR file does not exist, or Java is missing or too new for it.
    """
    jar = user_options.get("spark_job_server_jar")
    if jar and "://" not in jar and not Path(jar).is_file():
        raise UsageError(f"--spark_job_server_jar {jar} does not exist")
    if "job_endpoint" not in user_options:
        _check_java(user_options.get("job_server_java_launcher", "java"), jar)
    # A reshuffle creates this many tasks, regardless of the number of work items.
    settings = {"spark.default.parallelism": str(8 * job.worker_count)} | read_spark_defaults()
    defaults: dict[str, object] = {
        "spark_master_url": settings.get("spark.master", f"local[{job.worker_count},4]")
    }
    executor_cores = settings.get("spark.executor.cores", "")
    if executor_cores.isdecimal():
        defaults["sdk_worker_parallelism"] = int(executor_cores)
    properties = [_write_java_argument_file(settings), *user_options.get("job_server_jvm_properties", [])]
    return defaults, {"job_server_jvm_properties": properties}


def _check_java(java: str, jar: str | None) -> None:
    if not shutil.which(java):
        raise UsageError("SparkRunner requires Java to start its job server, or --job_endpoint after `--`")
    if not jar:
        version_output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', version_output)
        if version and int(version[1]) > _SPARK_3_MAX_JAVA_VERSION:
            raise UsageError(
                f"Beam's default job server uses Spark 3, which cannot run on Java {version[1]}; "
                "build one for Spark 4 with deploy/spark/build_job_server.py "
                "and pass --spark_job_server_jar after `--`"
            )


def _write_java_argument_file(settings: Mapping[str, str]) -> str:
    """Writes `settings` as system properties to a file, and returns the `@file` argument for Java.

    Beam starts its job server with plain `java`, which reads no Spark configuration. The file is private
    because the settings may contain secrets, and Beam logs the command line.
    """
    with tempfile.NamedTemporaryFile("w", prefix="combo-beam-", suffix=".java", delete=False) as file:
        for name, value in settings.items():
            file.write(json.dumps(f"-D{name}={value}", ensure_ascii=False) + "\n")
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return f"@{file.name}"


def read_spark_defaults() -> dict[str, str]:
    """Returns the properties in `spark-defaults.conf`, or an empty dictionary if there is no such file."""
    spark_home = os.environ.get("SPARK_HOME")
    config_directory = os.environ.get("SPARK_CONF_DIR") or (spark_home and f"{spark_home}/conf")
    if not config_directory or not (path := Path(config_directory, "spark-defaults.conf")).is_file():
        return {}
    return dict(_SETTING_PATTERN.findall(path.read_text("utf-8-sig")))
