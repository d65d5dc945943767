"""Runs the whole graph on a Beam runner."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners import PipelineState, create_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from combo_beam.corpus.errors import IncompleteError, SubmittedError, UsageError
from combo_beam.pipeline.corpus_pipeline import AnnotateCorpus
from combo_beam.pipeline.plan import Plan
from combo_beam.pipeline.runners.dataflow_options import configure_dataflow
from combo_beam.pipeline.runners.errors import classify_failure
from combo_beam.pipeline.runners.portable_options import get_worker_defaults
from combo_beam.pipeline.runners.preflight import check_local_environment, check_reachable, is_local_cluster
from combo_beam.pipeline.runners.spark_options import configure_spark, read_spark_defaults
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.run_summary import RunSummary, read_run_summary
from combo_beam.pipeline.worker.cancellation import cancel_run
from combo_beam.pipeline.worker.resources import count_usable_cores

# This only determines the size of work items when the cluster size is unknown.
_ASSUMED_CLUSTER_WORKER_COUNT = 64
_JOB_SERVER_RUNNERS = ("SparkRunner", "FlinkRunner", "PortableRunner")


class BeamRunner:
    """A `Runner` that submits `AnnotateCorpus` to a Beam runner.

    Args:
        name: The name of the Beam runner, such as "DataflowRunner".
        spark_master: The Spark master URL, or None.
        beam_options: Beam's command-line flags. They take precedence over this package's defaults.

    Raises:
        UsageError: The runner is unknown, or a flag is invalid.
    """

    def __init__(self, name: str, spark_master: str | None, beam_options: Sequence[str]) -> None:
        self._name = name
        self._flags = list(beam_options)
        if spark_master:
            self._flags.append(f"--spark_master_url={spark_master}")
        with _convert_option_errors():
            self._runner = create_runner(name)
            self._options = PipelineOptions(self._flags)
            self._user_options = _get_user_options(self._options, self._flags)
        self._runner_type = type(self._runner).__name__
        if self._runner_type == "SwitchingDirectRunner":  # It would first try to download Prism.
            self._runner = FnApiRunner()
            self._runner_type = "FnApiRunner"

    def prepare(self, job: Job, addresses: Sequence[str]) -> Job:
        is_remote = self._is_remote()
        if self._runner_type != "FnApiRunner":
            check_reachable(addresses, self._name, is_remote)
        if not is_remote:
            check_local_environment(job)
        if self._runner_type == "PortableRunner" and "job_endpoint" not in self._user_options:
            raise UsageError("PortableRunner requires --job_endpoint after `--`")
        defaults: dict[str, object] = {}
        overrides: dict[str, object] = {}
        if self._runner_type == "DataflowRunner":
            job, defaults, overrides = configure_dataflow(job, self._user_options)
        job = replace(
            job,
            worker_count=job.worker_count
            or (_ASSUMED_CLUSTER_WORKER_COUNT if is_remote else count_usable_cores()),
        )
        if self._runner_type == "SparkRunner":
            defaults, overrides = configure_spark(job, self._user_options)
        elif self._runner_type == "FnApiRunner":
            defaults = {"direct_num_workers": job.worker_count}
        if self._runner_type in _JOB_SERVER_RUNNERS:
            defaults = get_worker_defaults(self._user_options, is_remote) | defaults
        applied_defaults = {name: value for name, value in defaults.items() if name not in self._user_options}
        self._options = PipelineOptions(self._flags, **applied_defaults, **overrides)
        with _convert_option_errors():
            self._create_pipeline()
        return job

    def submit(self, job: Job) -> beam.runners.runner.PipelineResult:
        """Submits the pipeline for `job`, which must have been prepared, and returns Beam's result handle."""
        pipeline = self._create_pipeline()
        _ = pipeline | AnnotateCorpus(job)
        return pipeline.run()

    def run(self, job: Job, plan: Plan) -> RunSummary:
        result = None
        try:
            with _convert_run_errors(job):
                result = self.submit(job)
                detach_options = self._user_options.keys() & {
                    "template_location",
                    "no_wait_until_finish",
                    "dry_run",
                }
                state = None if detach_options else result.wait_until_finish()
        except KeyboardInterrupt:
            cancel_run(job, wait=True)
            with suppress(Exception):  # Not every runner supports cancellation.
                result.cancel()  # type: ignore[union-attr]
            raise
        if detach_options:
            raise SubmittedError(
                f"the job was submitted; {job.output}/_SUCCESS will be written on completion"
            )
        if state != PipelineState.DONE:
            raise IncompleteError(f"the {self._name} job ended in state {state}, expected DONE")
        return read_run_summary(job)

    def _create_pipeline(self) -> beam.Pipeline:
        return beam.Pipeline(self._runner, self._options)

    def _is_remote(self) -> bool:
        if self._runner_type in ("FnApiRunner", "BundleBasedDirectRunner", "PrismRunner"):
            return False
        clusters = [
            self._user_options.get(key) for key in ("spark_master_url", "flink_master", "job_endpoint")
        ]
        if self._runner_type == "SparkRunner" and not any(clusters):
            clusters = [read_spark_defaults().get("spark.master")]
        if any(clusters):
            return not all(is_local_cluster(cluster) for cluster in clusters if cluster)
        return self._runner_type not in _JOB_SERVER_RUNNERS


def _get_user_options(options: PipelineOptions, flags: Sequence[str]) -> dict[str, Any]:
    """Returns the options that the user set, including those set to Beam's default value."""
    flag_names = {flag.partition("=")[0].removeprefix("--") for flag in flags if flag.startswith("--")}
    values = {name: value for name, value in options.get_all_options().items() if name in flag_names}
    return values | options.get_all_options(drop_default=True)


@contextmanager
def _convert_run_errors(job: Job) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cancel_run(job, wait=False)
        raise IncompleteError(classify_failure(error, job.output).reason) from error


@contextmanager
def _convert_option_errors() -> Iterator[None]:
    captured_stderr = io.StringIO()
    logging.basicConfig()  # Otherwise Beam would bind the log handler to the redirected stream.
    try:
        with redirect_stderr(captured_stderr):
            yield
    except SystemExit:  # argparse has printed its usage text, followed by the cause.
        cause = captured_stderr.getvalue().rpartition("error: ")[2]
        raise UsageError(f"invalid Beam options: {cause}") from None
    except (ValueError, ImportError) as error:
        raise UsageError(str(error)) from error
