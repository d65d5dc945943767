"""Formats the summaries that the commands print."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from combo_beam.corpus.errors import sanitize_for_terminal


def describe_run(run_summary: dict[str, Any], output: str) -> str:
    """Returns the text that summarizes `run_summary`, the content of `run.json` in the directory `output`."""
    counts = run_summary["counts"]
    duration = _format_duration(run_summary["last_try"]["seconds"])
    lines = [
        f"{'Complete' if run_summary['complete'] else 'Incomplete'}: {counts['words']:,} words in "
        f"{counts['sentences']:,} sentences of {counts['documents']:,} documents; {duration}.",
        f"Records: {counts['records']:,} read, {counts['annotated']:,} annotated, "
        f"{counts['empty']:,} empty, {counts['rejected']:,} rejected.",
    ]
    for rejection in run_summary["first_rejections"]:
        line_suffix = f", line {rejection['line']}" if rejection["line"] else ""
        lines.append(f"  rejected {rejection['source']}{line_suffix}: {rejection['reason']}")
    if counts["rejected"]:
        lines.append(f"  All rejections are in {output.rstrip('/')}/rejected.")
    untrained_languages = run_summary["untrained_languages"]
    for title, languages in (
        ("Documents by language", run_summary["languages"].keys() - untrained_languages),
        ("Documents in languages that no model was trained on", untrained_languages),
    ):
        if languages:
            document_counts = (f"{code} {run_summary['languages'][code]:,}" for code in sorted(languages))
            lines.append(f"{title}: {', '.join(document_counts)}.")
    if skipped_count := run_summary["skipped_lines"]["count"]:
        first_line = run_summary["skipped_lines"]["first"][0]
        lines.append(
            f"{skipped_count:,} title line(s) or repeated header(s) were skipped, "
            f"such as {first_line['text'][:60]!r} in {first_line['source']}."
        )
    releases = dict.fromkeys(entry["release"] for entry in run_summary["releases"])
    if len(releases) > 1:
        lines.append(
            f"The parts were made by releases {' and '.join(releases)}, whose annotation may differ; "
            "`releases` in run.json lists the parts of each."
        )
    if counts["repaired_characters"]:
        lines.append(f"{counts['repaired_characters']:,} lone surrogate(s) became U+FFFD.")
    lines.append(
        f"Output: {output} ({counts['parts']:,} part(s) of {' and '.join(run_summary['settings']['write'])})"
    )
    return "\n".join(map(sanitize_for_terminal, lines))


def describe_skipped_files(count: int, first_name: str) -> str:
    """Returns the warning that `count` inputs are skipped, with `first_name` as the example."""
    return (
        f"Skipping {count:,} file(s) or directories, such as {first_name!r}: "
        "the format is unknown, the name starts with an underscore, or it is another run's output."
    )


def describe_estimate(estimate: dict[str, Any], output: str) -> str:
    """Returns the text that summarizes `estimate`, the result of a dry run for the directory `output`."""
    return (
        f"Plan: {estimate['files']:,} file(s), {_format_size(estimate['input_bytes'])}, "
        f"as {estimate['units']:,} work item(s) for {estimate['workers']:,} worker(s).\n"
        f"From a sample of {estimate['sampled_words']:,} words on this machine, expect about:\n"
        f"  words        {estimate['words']:,}\n"
        f"  rejected     {estimate['rejected_share']:.1%} of the records\n"
        f"  time         {_format_duration(estimate['seconds'])}, after start-up\n"
        f"  output size  {_format_size(estimate['output_bytes'])}\n"
        f"Nothing was written to {output}."
    )


def _format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def _format_size(byte_count: float) -> str:
    size = byte_count
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:  # Larger values round to 1000.
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def describe_training(output: str) -> str:
    """Returns the text that lists the dev scores of the model in the directory `output`."""
    from combo_beam.model.bundles.storage import read_bundle
    from combo_beam.training.evaluation.scorer import format_scores

    bundle = read_bundle(str(Path(output).resolve()))
    lines = [f"Saved {output}."]
    for setting, scores in bundle.metadata["dev_scores"].items():
        lines.append(f"Dev, {setting.replace('_', ' ')}: {format_scores(scores, bundle.signature)}")
    return "\n".join(lines)
