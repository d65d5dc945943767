"""The runners that execute a job. Each validates its configuration before anything is written."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from combo_beam.corpus.errors import UsageError
from combo_beam.pipeline.plan import Plan
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.run_summary import RunSummary


class Runner(Protocol):
    """Executes jobs on one kind of backend."""

    def prepare(self, job: Job, addresses: Sequence[str]) -> Job:
        """Validates a job, and applies the runner's defaults.

        Args:
            job: The job to validate.
            addresses: The input, output and model paths, as the user wrote them.

        Returns:
            The job with its `worker_count` and `device` chosen.

        Raises:
            UsageError: The workers could not run the job.
        """

    def run(self, job: Job, plan: Plan) -> RunSummary:
        """Creates the missing parts, and finishes the run.

        Args:
            job: The job that `open_output` returned.
            plan: The job's stored plan.

        Returns:
            The content of `run.json`, which may report an incomplete run.

        Raises:
            IncompleteError: The workers failed, or the job was submitted without waiting for it.
        """


def open_runner(
    name: str, spark_master: str | None, beam_options: Sequence[str], progress: bool
) -> AbstractContextManager[Runner]:
    """Returns a context manager that provides a runner, and releases its resources on exit.

    Args:
        name: "local", "pyspark" or the name of a Beam runner.
        spark_master: The Spark master URL, or None for Spark's default.
        beam_options: Command-line flags for a Beam runner.
        progress: Whether the local runner shows a progress bar.

    Raises:
        UsageError: The runner is unknown, or an option does not apply to it.
    """
    kind = name.lower().removesuffix("runner")
    if spark_master and kind not in ("spark", "pyspark"):
        raise UsageError(f"--spark-master requires --runner pyspark or SparkRunner, got --runner {name}")
    if beam_options and kind in ("local", "pyspark"):
        raise UsageError(
            f"--runner {name} takes no Beam options, but {beam_options[0].partition('=')[0]!r} follows `--`"
        )
    if kind == "local":
        from combo_beam.pipeline.runners.local import LocalRunner

        return nullcontext(LocalRunner(progress))
    if kind == "pyspark":
        from combo_beam.pipeline.runners.pyspark import open_pyspark

        return open_pyspark(spark_master)
    from combo_beam.pipeline.runners.beam import BeamRunner

    return nullcontext(BeamRunner(name, spark_master, beam_options))
