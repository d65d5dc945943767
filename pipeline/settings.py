"""The settings that determine a run's output, and the job description that its workers receive."""

import uuid
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any, Self

from combo_beam.corpus.errors import UsageError, check_choice
from combo_beam.corpus.heartbeat import DEFAULT_WORKER_TIMEOUT_SECONDS
from combo_beam.corpus.io.compression import CODECS
from combo_beam.corpus.io.locations import CredentialStore, Location
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.corpus.stored_json import validate_keys
from combo_beam.model.multilingual.language_id import upgrade_fingerprint, upgrade_language_code
from combo_beam.model.signature import AnnotationOptions

OUTPUT_FORMATS = ("conllu", "parquet")
MIN_PART_SIZE = 1_000
MAX_PART_SIZE = 10_000_000
PROCESS_ID = uuid.uuid4().hex
"""An ID of this process that is unique across machines."""

# The keys of `settings.json`. Those with a default were added after release 0.1.0.
_REQUIRED_KEYS = ("fingerprint", "read", "format", "write", "vectors", "compress", "limit")
_DEFAULTS = {"targets": (), "misc_confidence": False, "lang": None, "lang_key": None, "exact_vectors": False}
_REQUIRED_READ_KEYS = ("encoding", "paragraphs", "text_key", "id_key", "comment_keys", "block_size")
_READ_DEFAULTS = {"meta_keys": None, "delimiter": None, "quoting": None}


@dataclass(frozen=True)
class Settings:
    """Everything besides the input files that affects the output. Resuming requires equal settings.

    Raises:
        UsageError: `format`, `write`, `compress`, `limit` or `read.block_size` is invalid.
    """

    fingerprint: str
    read: ReadOptions = field(default_factory=ReadOptions)
    format: str = "auto"
    write: tuple[str, ...] = OUTPUT_FORMATS
    compress: str | None = None
    limit: int | None = None
    annotation: AnnotationOptions = field(
        default_factory=lambda: AnnotationOptions(targets=(), vectors=("upos", "deprel"))
    )
    """An empty `targets` selects all of the model's targets."""

    def __post_init__(self) -> None:
        check_choice("--format", [self.format], ["auto", *FORMATS])
        check_choice("--write", self.write or [""], OUTPUT_FORMATS)
        check_choice("--compress", [self.compress] if self.compress else [], ["gzip", "zstd"])
        if not MIN_PART_SIZE <= self.read.block_size <= MAX_PART_SIZE:
            raise UsageError(
                f"--part-size must be from {MIN_PART_SIZE:,} to {MAX_PART_SIZE:,} characters, "
                f"got {self.read.block_size}"
            )
        if self.limit is not None and self.limit < 1:
            raise UsageError(f"--limit must be at least 1, got {self.limit}")

    def to_options(self) -> dict[str, Any]:
        """Returns the settings keyed by command-line option name, as in `run.json`."""
        read = self.read
        annotation = self.annotation
        return {
            "format": self.format,
            "write": self.write,
            "vectors": annotation.vectors,
            "compress": self.compress,
            "limit": self.limit,
            "targets": annotation.targets or ("all",),
            "misc-confidence": annotation.misc_confidence,
            "lang": annotation.lang,
            "lang-key": annotation.lang_key,
            "exact-vectors": annotation.exact_vectors,
            "encoding": read.encoding,
            "paragraphs": read.paragraphs,
            "text-key": read.text_key,
            "id-key": read.id_key,
            "comment-keys": read.comment_keys,
            "meta-keys": read.meta_keys,
            "delimiter": read.delimiter,
            "quoting": read.quoting,
            "part-size": read.block_size,
            "model": self.fingerprint,
        }

    def to_json(self) -> dict[str, Any]:
        """Returns the settings in the form that `settings.json` stores."""
        values = {name.replace("-", "_"): value for name, value in self.to_options().items()}
        values |= {
            "fingerprint": values["model"],
            "block_size": values["part_size"],
            "targets": self.annotation.targets,
        }
        values["read"] = {key: values[key] for key in (*_REQUIRED_READ_KEYS, *_READ_DEFAULTS)}
        return {key: values[key] for key in (*_REQUIRED_KEYS, *_DEFAULTS)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parses `stored`, a result of `to_json`. Raises `UsageError` if it has an unknown key."""
        values = validate_keys(stored, "settings.json", _REQUIRED_KEYS, _DEFAULTS)
        values |= validate_keys(values["read"], "settings.json", _REQUIRED_READ_KEYS, _READ_DEFAULTS)
        values = {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
        return cls(
            fingerprint=upgrade_fingerprint(values["fingerprint"]),
            read=ReadOptions(
                encoding=values["encoding"],
                paragraphs=values["paragraphs"],
                text_key=values["text_key"],
                id_key=values["id_key"],
                comment_keys=values["comment_keys"],
                block_size=values["block_size"],
                lang_key=values["lang_key"],
                meta_keys=values["meta_keys"],
                delimiter=values["delimiter"],
                quoting=values["quoting"],
            ),
            format=values["format"],
            write=values["write"],
            compress=values["compress"],
            limit=values["limit"],
            annotation=AnnotationOptions(
                targets=values["targets"],
                vectors=values["vectors"],
                misc_confidence=values["misc_confidence"],
                lang=values["lang"] and upgrade_language_code(values["lang"]),
                lang_key=values["lang_key"],
                exact_vectors=values["exact_vectors"],
            ),
        )

    @property
    def compression_suffix(self) -> str:
        return CODECS[self.compress].extensions[0] if self.compress else ""


@dataclass(frozen=True)
class Job:
    """One attempt at a run. It is serialized into the job graph, so it contains neither plan nor weights."""

    output: Location
    run_id: str
    settings: Settings
    models: tuple[str, ...]
    """The model addresses, without credentials."""
    device: str = "auto"
    max_rejected: float = 0.01
    runner: str = "local"
    worker_count: int = 0
    """The number of workers, or 0 until the runner has chosen it."""
    start_time: float = 0.0
    skipped_files: dict[str, Any] = field(default_factory=dict)
    trained_languages: tuple[str, ...] = ()
    """The codes of the languages that the models were trained on, or empty if they are unknown."""
    worker_index: int | None = None
    """This worker's index on its machine, or None if the runner does not provide it."""
    worker_timeout: float = DEFAULT_WORKER_TIMEOUT_SECONDS
    verify: bool = False
    """Whether checking a part also reads its files and compares their checksums."""
    legacy_release: str | None = None
    """The release that started the run, if that was 0.4.0 or earlier."""
    model_sources: tuple[str, ...] = field(default=(), repr=False)
    """The addresses in `models`, with their credentials."""
    credentials: CredentialStore = field(default_factory=CredentialStore, repr=False)
    driver_id: str = PROCESS_ID


@cache
def get_release() -> str:
    """Returns the version of the installed `combo-beam` package."""
    return version("combo-beam")
