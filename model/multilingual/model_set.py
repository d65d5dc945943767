"""The models of a run: one for each listed language, and a default model for all other languages."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, Unpack

from combo_beam.corpus.errors import UsageError
from combo_beam.model.bundles.bundle import Bundle, BundleFiles
from combo_beam.model.bundles.hub import HubReference
from combo_beam.model.bundles.resolution import resolve_model_address
from combo_beam.model.bundles.storage import deserialize_bundle, read_bundle
from combo_beam.model.multilingual.language_id import upgrade_language_code, validate_language_code
from combo_beam.model.signature import (
    FEATURES,
    TARGETS,
    AnnotationKeywords,
    AnnotationOptions,
    ModelSignature,
    make_annotation_options,
)

ModelSources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One model, or several as `CODE=MODEL`. The item without a code is the default model, `multi` if omitted."""

DEFAULT_LANGUAGE_KEY = ""
"""The key of the default model, which annotates every language that has no dedicated model."""
_DEFAULT_MODEL_NAME = "multi"
_LANGUAGE_MODEL_PATTERN = re.compile(r"([A-Za-z]{2,3}(?:[-_][A-Za-z0-9]+)*)=(.+)", re.DOTALL)


@dataclass(frozen=True)
class ModelEntry:
    """One model of a `ModelSet`."""

    name: str = field(repr=False)
    """The name that the user passed, which may contain credentials."""
    address: str
    """The result of `resolve_model_address`."""
    model: Bundle | BundleFiles

    def load_bundle(self) -> Bundle:
        """Returns the bundle, parsing its files if necessary. Raises `UsageError` if they are invalid."""
        return deserialize_bundle(self.model) if isinstance(self.model, BundleFiles) else self.model


@dataclass(frozen=True)
class ModelSet:
    """A mapping from languages to models, with a default model for all other languages."""

    entries: Mapping[str, ModelEntry]
    """The models by language code. `DEFAULT_LANGUAGE_KEY` is always present."""

    @classmethod
    def read_models(cls, models: ModelSources) -> Self:
        """Reads and verifies the files of each model.

        Args:
            models: One model, or several as `CODE=MODEL`. An existing path is never split at `=`.

        Returns:
            The model set, with `multi` as the default model if every item has a code.

        Raises:
            UsageError: `models` is empty, a code is invalid or repeated, or a model cannot be read.
        """
        entries: dict[str, ModelEntry] = {}
        sources = [models] if isinstance(models, str | os.PathLike) else models
        for source in (os.fspath(item) for item in sources):
            match = None if Path(source).exists() else _LANGUAGE_MODEL_PATTERN.fullmatch(source)
            language = validate_language_code("--model", match[1]) if match else DEFAULT_LANGUAGE_KEY
            name = match[2] if match else source
            if language in entries:
                raise UsageError(
                    f"--model has two models for {language or 'all languages'}, expected one; "
                    "assign a model to a language with CODE=MODEL"
                )
            entries[language] = ModelEntry(
                name=name, address=resolve_model_address(name), model=read_bundle(name)
            )
        if not entries:
            raise UsageError("model must not be empty")
        if DEFAULT_LANGUAGE_KEY not in entries:
            entries[DEFAULT_LANGUAGE_KEY] = ModelEntry(
                name=_DEFAULT_MODEL_NAME, address=_DEFAULT_MODEL_NAME, model=read_bundle(_DEFAULT_MODEL_NAME)
            )
        return cls(dict(sorted(entries.items(), reverse=True)))

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        """Returns a set whose only model is the in-memory `bundle`."""
        return cls({DEFAULT_LANGUAGE_KEY: ModelEntry(name="", address="", model=bundle)})

    @property
    def addresses(self) -> tuple[str, ...]:
        """The models as they are printed and stored: valid in any working directory, without credentials."""
        return tuple(_prefix_language(language, entry.address) for language, entry in self.entries.items())

    @property
    def sources(self) -> tuple[str, ...]:
        """Like `addresses`, but with credentials, for a worker to pass to `read_models`."""
        return tuple(
            _prefix_language(language, entry.name if "://" in entry.address else entry.address)
            for language, entry in self.entries.items()
        )

    @property
    def fingerprint(self) -> str:
        """The comma-separated fingerprints of the models, such as `en=1a2b,3c4d`."""
        return ",".join(
            _prefix_language(language, entry.model.fingerprint) for language, entry in self.entries.items()
        )

    @property
    def signature(self) -> ModelSignature:
        """The union of the models' features and targets."""
        signatures = [entry.model.signature for entry in self.entries.values()]
        features = {name for signature in signatures for name in signature.features}
        targets = {name for signature in signatures for name in signature.targets}
        return ModelSignature(
            features=tuple(name for name in FEATURES if name in features),
            targets=tuple(name for name in TARGETS if name in targets),
        )

    @property
    def needs_language_id(self) -> bool:
        """Whether the annotation of a record depends on its language."""
        return len(self.entries) > 1 or self.entries[DEFAULT_LANGUAGE_KEY].model.is_multilingual

    @property
    def hub_references(self) -> list[HubReference | None]:
        """The transformer reference of each model that was read from files; None if it has no transformer."""
        return [
            entry.model.hub_reference
            for entry in self.entries.values()
            if isinstance(entry.model, BundleFiles)
        ]

    @property
    def trained_languages(self) -> tuple[str, ...]:
        """The sorted codes that the models cover. Empty if the default model's metadata lists none."""
        languages = self.entries[DEFAULT_LANGUAGE_KEY].model.metadata.get("languages")
        if not languages:
            return ()
        return tuple(sorted({*map(upgrade_language_code, languages), *self.entries} - {DEFAULT_LANGUAGE_KEY}))

    def resolve_options(self, **keywords: Unpack[AnnotationKeywords]) -> AnnotationOptions:
        """Validates `keywords` against the models, and returns them with the defaults filled in.

        Raises:
            UsageError: A value is invalid, or a model cannot produce a requested output.
            TypeError: A keyword is unknown.
        """
        if unknown_names := sorted(keywords.keys() - AnnotationKeywords.__optional_keys__):
            raise TypeError(f"got an unexpected keyword argument {unknown_names[0]!r}")
        lang = keywords.get("lang")
        lang_key = keywords.get("lang_key")
        if lang is not None and lang_key is not None:
            raise UsageError(f"--lang and --lang-key are mutually exclusive, got {lang!r} and {lang_key!r}")
        options = make_annotation_options(
            self.signature,
            targets=keywords.get("targets"),
            vectors=keywords.get("vectors"),
            misc_confidence=keywords.get("misc_confidence", False),
        )
        if len(self.entries) > 1:
            self._check_compatible_outputs(options)
        lang = None if lang is None else validate_language_code("--lang", lang)
        return replace(
            options, lang=lang, lang_key=lang_key, exact_vectors=keywords.get("exact_vectors", False)
        )

    def _check_compatible_outputs(self, options: AnnotationOptions) -> None:
        """Checks that all output rows will have the same vectors, and that all or none will have a tree."""
        if "word" in options.vectors:
            raise UsageError(
                f"--vectors word needs a single model, got {len(self.entries)}: "
                "word vectors differ in size between models"
            )
        for entry in self.entries.values():
            for target in {"head", "deprel", *options.vectors}.intersection(options.targets):
                if target not in entry.model.signature.targets:
                    raise UsageError(
                        f"model {entry.address} does not predict {target}, but another model does; "
                        f"exclude {target} with --targets"
                    )


def _prefix_language(language: str, value: str) -> str:
    return f"{language}={value}" if language else value
