"""Opens an output directory for a new or a resumed run."""

import json
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from combo_beam.corpus.errors import OutputConflictError, UsageError, as_usage_error
from combo_beam.corpus.io.input_file import InputFile
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.output import layout
from combo_beam.corpus.stored_json import validate_keys
from combo_beam.pipeline.plan import FileGroup, Plan
from combo_beam.pipeline.settings import Job, Settings, get_release
from combo_beam.pipeline.state.commit_log import CommitLog
from combo_beam.pipeline.state.migration import (
    find_incompatible_groups,
    is_same_version,
    read_initial_release,
)
from combo_beam.pipeline.state.run_summary import write_run_summary

_MAX_LISTED_DIFFERENCES = 3


class OutputState(NamedTuple):
    """What an output directory contains. The default values mean that it is empty."""

    stored_run: tuple[Job, Plan] | None = None
    """The run to resume."""
    needs_clearing: bool = False
    """Whether an earlier run must be deleted first."""


def inspect_output(job: Job, plan: Plan, overwrite: bool) -> OutputState:
    """Determines whether the output directory can be resumed or must be cleared, without writing.

    Args:
        job: The job whose output directory is inspected.
        plan: The requested plan, which is compared with the stored one.
        overwrite: Whether an existing run is to be replaced.

    Returns:
        The state of the directory.

    Raises:
        UsageError: The output is a file, or contains unrelated files, corrupt state, or a different run that
            has already annotated text.
    """
    storage = Storage(job.output)
    if storage.is_file():
        raise UsageError(f"output {job.output} is a file, not a directory")
    names = [name for name in storage.list_names() if not name.startswith(".") and name != "lost+found"]
    header = storage.read(layout.SETTINGS_FILE)
    if storage.read(layout.OVERWRITE_MARKER_FILE) is not None or (header is not None and overwrite):
        return OutputState(needs_clearing=True)
    if header is None:
        if names:
            raise UsageError(
                f"output {job.output} holds other files, such as {names[0]}; use a new or empty directory"
            )
        return OutputState()
    stored_job, stored_plan = _load_run(job, header)
    if differences := _find_differences(stored_job, stored_plan, plan):
        if _has_annotated_text(stored_job, stored_plan):
            raise _create_conflict_error(job, differences)
        return OutputState(needs_clearing=True)
    return OutputState((stored_job, stored_plan))


def read_stored_part_size(output: Location) -> int | None:
    """Returns the part size of the run in `output`, or None if there is no valid header.

    A corrupt header is reported by `inspect_output`.
    """
    header = Storage(output).read(layout.SETTINGS_FILE)
    with suppress(ValueError, KeyError, TypeError):
        return json.loads(header or b"")["settings"]["read"]["block_size"]
    return None


def open_output(job: Job, plan: Plan, overwrite: bool) -> tuple[Job, Plan]:
    """Creates the state of a new run, or loads the state of the run to resume.

    Args:
        job: The job. Its `run_id` is ignored.
        plan: The requested plan.
        overwrite: Whether to replace an existing run.

    Returns:
        The job with its `run_id`, and the plan as it is stored in the output directory.

    Raises:
        UsageError: The directory is not writable, or `inspect_output` rejects it.
    """
    with as_usage_error(f"cannot write to output {job.output}"):
        state = inspect_output(job, plan, overwrite)
        storage = Storage(job.output)
        if state.stored_run:
            return _prepare_resume(*state.stored_run, plan)
        if state.needs_clearing:
            _remove_run(storage)
        job = replace(job, run_id=uuid.uuid4().hex)
        _save_plan(job, plan)
        header = {
            "format_version": layout.FORMAT_VERSION,
            "release": get_release(),
            "run_id": job.run_id,
            "settings": plan.settings.to_json(),
        }
        content = json.dumps(header).encode()
        stored_content = storage.create(
            layout.SETTINGS_FILE, content, layout.get_staging_directory(job.run_id)
        )
        if stored_content != content:  # A concurrent run created the header first.
            storage.remove_tree(layout.get_run_directory(job.run_id))
            stored_job, stored_plan = _load_run(job, stored_content)
            if differences := _find_differences(stored_job, stored_plan, plan):
                raise _create_conflict_error(job, differences)
            return _prepare_resume(stored_job, stored_plan, plan)
        write_run_summary(job, None)
    return job, plan


def load_plan(job: Job) -> Plan:
    """Returns the stored plan of `job`, with the job's credentials attached to the input locations."""

    def load_file(url: str, name: str, format: str, size: int | None, version: str) -> InputFile:
        # Release 0.4.0 stored URLs without normalizing them.
        location = Location(Location.parse(url).url) if "://" in url else Location(url)
        return InputFile(job.credentials.attach(location), name, format, size, version)

    content = Storage(job.output).read(layout.get_plan_file(job.run_id)) or b""
    stored = validate_keys(json.loads(content), "plan.json", ["groups"])
    groups = [
        FileGroup(
            index=index,
            files=tuple(load_file(*file) for file in files),
            is_packed=is_packed,
            stop_line=stop_line,
        )
        for index, (files, is_packed, stop_line) in enumerate(stored["groups"])
    ]
    return Plan(job.settings, groups)


def _save_plan(job: Job, plan: Plan) -> None:
    groups = [
        (
            [(file.location.url, file.name, file.format, file.size, file.version) for file in group.files],
            group.is_packed,
            group.stop_line,
        )
        for group in plan.groups
    ]
    content = json.dumps({"groups": groups}).encode()
    Storage(job.output).put(
        layout.get_plan_file(job.run_id), content, layout.get_staging_directory(job.run_id)
    )


def _load_run(job: Job, header_content: bytes) -> tuple[Job, Plan]:
    try:
        header = json.loads(header_content)
        layout.check_version(header["format_version"], job.output.url)
        header = validate_keys(
            header, layout.SETTINGS_FILE, ("format_version", "run_id", "settings"), {"release": None}
        )
        job = replace(job, run_id=header["run_id"], settings=Settings.from_json(header["settings"]))
        if header["release"] is None:
            job = replace(job, legacy_release=read_initial_release(job))
        return job, load_plan(job)
    except (ValueError, KeyError, TypeError) as error:
        raise OutputConflictError(f"the state in {job.output}/{layout.STATE_DIRECTORY} is corrupt") from error


def _create_conflict_error(job: Job, differences: list[str]) -> OutputConflictError:
    listed = differences[:_MAX_LISTED_DIFFERENCES]
    if unlisted_count := len(differences) - len(listed):
        listed.append(f"and {unlisted_count} more")
    return OutputConflictError(f"output {job.output} holds a different run ({'; '.join(listed)})")


def _has_annotated_text(job: Job, plan: Plan) -> bool:
    storage = Storage(job.output)
    commit_log = CommitLog(job)
    return any(map(storage.list_names, job.settings.write)) or any(
        marker.stats.counts["sentences"]
        for group in plan.groups
        for marker in commit_log.read_markers(group).values()
    )


def _find_differences(job: Job, stored: Plan, requested: Plan) -> list[str]:
    stored_options = stored.settings.to_options()
    requested_options = requested.settings.to_options()
    differences = [
        f"--{name} was {_format_option(stored_options[name])}, now {_format_option(requested_options[name])}"
        for name in requested_options
        if stored_options[name] != requested_options[name]
    ]
    return differences or _find_input_differences(job, stored, requested)


def _format_option(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return "unset" if value is None else str(value)


def _find_input_differences(job: Job, stored: Plan, requested: Plan) -> list[str]:
    stored_files = {file.location: file for file in stored.files}
    requested_files = {file.location: file for file in requested.files}
    differences = [f"input {location} is new" for location in requested_files if location not in stored_files]
    differences += [
        f"input {location} is no longer specified"
        for location in stored_files
        if location not in requested_files
    ]
    if differences:
        return differences
    for group in stored.groups:
        changed_files = [
            file for file in group.files if not is_same_version(file, requested_files[file.location])
        ]
        if changed_files:
            markers = CommitLog(job).read_markers(group).values()
            corrupt_names = {entry["source"] for marker in markers for entry in marker.stats.corrupt_inputs}
            differences += [
                f"input {file.location} has changed"
                for file in changed_files
                if file.name not in corrupt_names
            ]
    if not differences and list(stored_files) != list(requested_files):
        return ["the inputs are in a different order"]
    return differences


def _prepare_resume(job: Job, stored: Plan, requested: Plan) -> tuple[Job, Plan]:
    """Updates the stored plan, and resets each group whose corrupt input has been replaced."""
    storage = Storage(job.output)
    requested_files = {file.location: file for file in requested.files}
    reset_indices = {
        group.index
        for group in stored.groups
        if not all(is_same_version(file, requested_files[file.location]) for file in group.files)
    }
    groups = [
        replace(
            group,
            files=tuple(replace(requested_files[file.location], name=file.name) for file in group.files),
        )
        for group in stored.groups
    ]
    if job.legacy_release:
        release_file = layout.get_initial_release_file(job.run_id)
        storage.create(release_file, job.legacy_release.encode(), layout.get_staging_directory(job.run_id))
        reset_indices |= find_incompatible_groups(
            job, [group for group in groups if group.index not in reset_indices]
        )
    if reset_indices:
        storage.remove(layout.SUCCESS_FILE)
        write_run_summary(job, None)
        _remove_parts(storage, reset_indices)
        for index in reset_indices:
            marker_directory = layout.get_marker_directory(job.run_id, index)
            for name in storage.list_names(marker_directory):
                storage.remove(f"{marker_directory}/{name}")
    plan = replace(stored, groups=groups)
    if job.legacy_release or groups != stored.groups:
        _save_plan(job, plan)
    return job, plan


def _remove_run(storage: Storage) -> None:
    """Deletes a run, in an order that never leaves mixed output after a kill or with a concurrent run."""
    storage.write(layout.OVERWRITE_MARKER_FILE, b"")
    for name in (layout.SUCCESS_FILE, layout.SETTINGS_FILE, layout.RUN_SUMMARY_FILE):
        storage.remove(name)
    for name in storage.list_names(layout.STATE_DIRECTORY):
        if layout.get_run_directory(name) != layout.OVERWRITE_MARKER_FILE:
            storage.remove_tree(layout.get_run_directory(name))
    _remove_parts(storage)
    storage.remove(layout.OVERWRITE_MARKER_FILE)


def _remove_parts(storage: Storage, group_indices: set[int] | None = None) -> None:
    for directory in layout.PART_DIRECTORIES:
        for name in storage.list_names(directory):
            match = layout.PART_FILE_PATTERN.fullmatch(name)
            if match and (group_indices is None or int(match[1]) in group_indices):
                storage.remove(f"{directory}/{name}")
