"""Builds a job server for Beam's SparkRunner from the thin runner jar and pyspark's jars.

Use it when Beam cannot download its job server. It requires Maven. Pass the result as
`--spark_job_server_jar`.
"""

import argparse
import subprocess
import zipfile
from pathlib import Path

import pyspark

MANIFEST_LINE_WIDTH = 70


def main() -> None:
    """Downloads the Beam jars, writes `job-server.jar`, and prints its path."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="Output directory for the jars.")
    directory = parser.parse_args().directory.resolve()

    pom = Path(__file__).with_name("pom.xml")
    maven_arguments = [
        "dependency:copy-dependencies",
        "-DincludeScope=runtime",
        f"-DoutputDirectory={directory / 'beam'}",
    ]
    subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", pom, *maven_arguments], check=True)

    # Spark's jars come first, as on an executor, except that Spark's Guava is too old for Beam.
    spark_jars = sorted(Path(pyspark.__file__).parent.glob("jars/*.jar"))
    jars = dict.fromkeys(
        [*directory.glob("beam/guava-*.jar"), *spark_jars, *sorted(directory.glob("beam/*.jar"))]
    )
    class_path = "Class-Path: " + " ".join(jar.as_uri() for jar in jars)
    lines = [
        class_path[start : start + MANIFEST_LINE_WIDTH]
        for start in range(0, len(class_path), MANIFEST_LINE_WIDTH)
    ]
    manifest = "Manifest-Version: 1.0\nMain-Class: org.apache.beam.runners.spark.SparkJobServerDriver\n"
    with zipfile.ZipFile(directory / "job-server.jar", "w") as launcher_jar:
        launcher_jar.writestr("META-INF/MANIFEST.MF", manifest + "\n ".join(lines) + "\n")
    print(directory / "job-server.jar")


if __name__ == "__main__":
    main()
