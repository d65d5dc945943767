"""Mergeable statistics, for one part or for a whole run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from combo_beam.corpus.stored_json import validate_keys
from combo_beam.model.multilingual.language_id import upgrade_language_code

COUNTER_NAMES = (
    "records",
    "annotated",
    "empty",
    "rejected",
    "documents",
    "sentences",
    "words",
    "repaired_characters",
    "parts",
)
MAX_LISTED_RECORDS = 5
_MAX_LISTED_INPUTS = 100


class ReleaseRange(NamedTuple):
    """Consecutive parts written by one release. A part is identified by group, block and chunk index."""

    release: str
    first_part: tuple[int, int, int]
    last_part: tuple[int, int, int]


@dataclass
class RunStats:
    """The counters, stage timings and problems of a set of parts."""

    counts: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=dict)
    rejections: list[dict[str, Any]] = field(default_factory=list)
    """The first `MAX_LISTED_RECORDS` rejections."""
    corrupt_inputs: list[dict[str, Any]] = field(default_factory=list)
    unfinished_inputs: list[str] = field(default_factory=list)
    """The name of the first input of each file group that has a missing part."""
    languages: Counter[str] = field(default_factory=Counter)
    """The document count for each language code."""
    skipped_lines: list[dict[str, Any]] = field(default_factory=list)
    """The first `MAX_LISTED_RECORDS` skipped lines."""
    releases: list[ReleaseRange] = field(default_factory=list)
    """The releases that wrote the parts. It is set by `CommitLog.check_group`."""

    def to_json(self) -> dict[str, Any]:
        """Returns the statistics in the form that a commit marker stores."""
        return {
            "counts": self.counts,
            "seconds": self.seconds,
            "rejections": self.rejections,
            "damaged": self.corrupt_inputs,
            "languages": self.languages,
            "skipped_lines": self.skipped_lines,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """Parses `values`, a result of `to_json`. Raises `UsageError` if it has an unknown key."""
        values = validate_keys(
            values,
            "the statistics of a commit marker",
            required=("counts", "seconds", "rejections", "damaged"),
            defaults={"unfinished": [], "languages": {}, "skipped_lines": []},
        )
        return cls(
            counts=Counter(values["counts"]),
            seconds=values["seconds"],
            rejections=values["rejections"],
            corrupt_inputs=values["damaged"],
            languages=Counter(
                {upgrade_language_code(code): count for code, count in values["languages"].items()}
            ),
            skipped_lines=values["skipped_lines"],
        )


def merge_stats(all_stats: Iterable[RunStats]) -> RunStats:
    """Returns the sum of `all_stats`. Lists of records and inputs are sorted and truncated."""
    total = RunStats()
    for stats in all_stats:
        total.counts.update(stats.counts)
        total.languages.update(stats.languages)
        for stage, seconds in stats.seconds.items():
            total.seconds[stage] = total.seconds.get(stage, 0) + seconds
        total.rejections = _select_first_entries(total.rejections + stats.rejections, MAX_LISTED_RECORDS)
        total.corrupt_inputs = _select_first_entries(
            total.corrupt_inputs + stats.corrupt_inputs, _MAX_LISTED_INPUTS
        )
        total.unfinished_inputs = sorted(total.unfinished_inputs + stats.unfinished_inputs)[
            :_MAX_LISTED_INPUTS
        ]
        total.skipped_lines = _select_first_entries(
            total.skipped_lines + stats.skipped_lines, MAX_LISTED_RECORDS
        )
        total.releases += stats.releases
    total.releases = _merge_release_ranges(total.releases)
    return total


def _merge_release_ranges(ranges: list[ReleaseRange]) -> list[ReleaseRange]:
    """Merges ranges of the same release, unless a group that is not yet merged lies between them."""
    merged: list[ReleaseRange] = []
    for current in sorted(ranges, key=lambda release_range: release_range.first_part):
        if (
            merged
            and merged[-1].release == current.release
            and current.first_part[0] - merged[-1].last_part[0] <= 1
        ):
            merged[-1] = merged[-1]._replace(last_part=current.last_part)
        else:
            merged.append(current)
    return merged


def _select_first_entries(entries: list[dict[str, Any]], max_count: int) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: (entry["source"], entry["line"]))[:max_count]
