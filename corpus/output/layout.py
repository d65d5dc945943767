"""The file names in an output directory. All paths are relative to that directory."""

import re

from combo_beam.corpus.stored_json import check_format_version

FORMAT_VERSION = 1

STATE_DIRECTORY = ".combo-beam"
"""Contains the state that is needed to resume a run."""
SUCCESS_FILE = "_SUCCESS"
RUN_SUMMARY_FILE = "run.json"
HTML_REPORT_FILE = "report.html"
PART_DIRECTORIES = ("conllu", "parquet", "rejected")
PART_FILE_PATTERN = re.compile(r"part-(\d{7,})-\d{7,}-\d{4,}\.(conllu(\.gz|\.zst)?|parquet|jsonl)")

SETTINGS_FILE = f"{STATE_DIRECTORY}/settings.json"
"""The run's id and settings. The process that creates this file owns the output directory."""
OVERWRITE_MARKER_FILE = f"{STATE_DIRECTORY}/overwriting"


def check_version(version: int, directory: str) -> None:
    """Raises `UsageError` if `version`, the format version of `directory`, is too new for this release."""
    check_format_version(version, FORMAT_VERSION, f"output {directory}")


def get_run_directory(run_id: str) -> str:
    """Returns the path of the state directory of the run `run_id`."""
    return f"{STATE_DIRECTORY}/{run_id}"


def get_plan_file(run_id: str) -> str:
    """Returns the path of the stored plan of the run `run_id`."""
    return f"{get_run_directory(run_id)}/plan.json"


def get_initial_release_file(run_id: str) -> str:
    """Returns the path of the file that names the initial release of the run `run_id`.

    That release applies to the parts whose markers name none, as in 0.4.0 and earlier.
    """
    return f"{get_run_directory(run_id)}/initial-release"


def get_staging_directory(run_id: str) -> str:
    """Returns the path of the directory for uncommitted files of the run `run_id`."""
    return f"{get_run_directory(run_id)}/staging"


def get_marker_directory(run_id: str, group_index: int) -> str:
    """Returns the path of the commit markers of file group `group_index` in the run `run_id`."""
    return f"{get_run_directory(run_id)}/done/{group_index:07}"
