"""Runs a standalone Spark cluster on loopback, a master and two one-core workers, until it is stopped."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pyspark

LOOPBACK = "127.0.0.1"


def find_free_port() -> int:
    """Returns a TCP port that is unused on the loopback interface."""
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def main() -> None:
    """Starts the cluster, prints the master's URL, and waits for SIGINT or SIGTERM."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=7077, help="TCP port of the Spark master.")
    port = parser.parse_args().port
    spark_home = Path(pyspark.__file__).parent
    master_url = f"spark://{LOOPBACK}:{port}"
    environment = os.environ | {
        "SPARK_HOME": str(spark_home),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as work_directory, ExitStack() as stack, suppress(KeyboardInterrupt):

        def start_daemon(role: str, *options: str) -> subprocess.Popen:
            address_options = ["--host", LOOPBACK, "--webui-port", str(find_free_port())]
            command = [
                spark_home / "bin/spark-class",
                f"org.apache.spark.deploy.{role}",
                *address_options,
                *options,
            ]
            process = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(process.terminate)
            return process

        master = start_daemon("master.Master", "--port", str(port))
        for worker_index in range(2):
            start_daemon(
                "worker.Worker",
                "--cores",
                "1",
                "--memory",
                "2g",
                "--work-dir",
                f"{work_directory}/{worker_index}",
                master_url,
            )
        print(master_url, flush=True)
        master.wait()


if __name__ == "__main__":
    main()
