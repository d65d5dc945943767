"""Plans a run, validates it before anything is written, and runs it to completion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from combo_beam.corpus.errors import IncompleteError, as_usage_error, describe_error
from combo_beam.corpus.io.discovery import find_inputs
from combo_beam.corpus.io.locations import CredentialStore
from combo_beam.corpus.io.sampling import assign_table_formats, check_keys
from combo_beam.model.multilingual.model_set import ModelSet
from combo_beam.pipeline.plan import Plan, choose_part_size, make_plan
from combo_beam.pipeline.runners import Runner
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.resume import inspect_output, open_output, read_stored_part_size
from combo_beam.pipeline.state.run_summary import RunSummary

_MAX_LISTED_SKIPPED_FILES = 20


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """The user's options that only the driver needs."""

    patterns: Sequence[str]
    overwrite: bool
    has_part_size: bool
    """Whether the user set the part size. Otherwise it is chosen from the corpus size."""
    has_text_key: bool
    optional_keys: Mapping[str, Sequence[str]]
    """The other record fields that the user named, keyed by command-line option."""


def plan_run(job: Job, model_set: ModelSet, options: LaunchOptions) -> tuple[Job, Plan]:
    """Lists the inputs, and validates them and the output directory, without writing anything.

    Args:
        job: The job as the user specified it.
        model_set: The job's models.
        options: The input patterns and the other driver options.

    Returns:
        The job with its part size, credentials and skipped files set, and its plan.

    Raises:
        UsageError: The inputs or the output directory do not match the settings.
        IncompleteError: A file system is unavailable.
    """
    settings = job.settings
    files, skipped_files = find_inputs(options.patterns, settings.format, job.output)
    if settings.format == "auto" or len(settings.read.text_keys) > 1:
        has_field_options = options.has_text_key or any(options.optional_keys.values())
        with as_usage_error("cannot read the inputs"):
            files = assign_table_formats(files, settings.read, has_field_options)
    if any(file.format not in ("conllu", "conllx") for file in files):
        model_set.signature.check_accepts_raw_text()
    with as_usage_error(f"cannot read output {job.output}"):
        if not options.has_part_size:
            stored_size = None if options.overwrite else read_stored_part_size(job.output)
            part_size = stored_size or choose_part_size(
                files, has_limit=settings.limit is not None, is_slow_model=all(model_set.hub_references)
            )
            settings = replace(settings, read=replace(settings.read, block_size=part_size))
        job = replace(
            job,
            settings=settings,
            credentials=CredentialStore(file.location for file in files),
            skipped_files={"count": len(skipped_files), "first": skipped_files[:_MAX_LISTED_SKIPPED_FILES]},
        )
        plan = make_plan(files, settings)
        if inspect_output(job, plan, options.overwrite).stored_run is None:
            check_keys(files, settings.read, options.optional_keys)
    return job, plan


def complete_run(runner: Runner, job: Job, plan: Plan, overwrite: bool) -> RunSummary:
    """Starts or resumes a run, and waits until it is complete.

    Args:
        runner: The runner that prepared `job`.
        job: The result of `runner.prepare`.
        plan: The plan from `plan_run`.
        overwrite: Whether to replace an existing run in the output directory.

    Returns:
        The content of `run.json`.

    Raises:
        UsageError: The output directory cannot be used.
        IncompleteError: The run did not complete.
    """
    job, plan = open_output(job, plan, overwrite)
    try:
        summary = runner.run(job, plan)
        if summary["last_try"]["lost_parts"]:  # The final check removed their markers.
            summary = runner.run(replace(job, verify=False), plan)
    except IncompleteError:
        raise
    except Exception as error:  # The committed parts stay valid, whatever the error.
        raise IncompleteError(describe_error(error)) from error
    if not summary["complete"]:
        raise IncompleteError("; ".join(summary["problems"][:5]), summary)
    return summary
