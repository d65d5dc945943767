"""Stores the training data as input and label arrays, and builds batches from them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from combo_beam.corpus.arrays import (
    Array,
    compute_segment_positions,
    dictionary_encode,
    lengths_to_offsets,
    to_string_array,
)
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.model.batching import build_padded_indices, iter_batches_by_length
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.config import IGNORE_INDEX
from combo_beam.model.embeddings.characters import CharacterIndexer, build_convolution_windows, normalize_form
from combo_beam.model.enhanced.decoders import build_span_inputs, build_start_inputs
from combo_beam.model.enhanced.typology import build_typology_vector
from combo_beam.model.inference.features import build_column_inputs
from combo_beam.model.lemmatization.character_codec import LemmaCharacterCodec
from combo_beam.training.data.featurizer import Featurizer, TrainingSource, list_classification_targets
from combo_beam.training.data.samplers import TextSampler, create_source_samplers
from combo_beam.training.data.segmentation_labels import SegmentedText
from combo_beam.training.data.vocabulary import has_lemma
from combo_beam.training.enhanced.sequence_labels import build_decoder_inputs_and_labels
from combo_beam.training.recipe import Recipe


@dataclass
class TrainingBatch:
    """The inputs and gold labels of one training step."""

    lengths: Array
    """The word count of each sentence, integer `[batch]`."""
    sentence_forms: list[list[str]]
    normalized_forms: list[str] = field(default_factory=list)
    """The distinct forms that the `words` stage encodes."""
    inputs: dict[str, tuple[Array, ...]] = field(default_factory=dict)
    """The arguments of each stage, excluding the outputs of upstream stages."""
    lookup_indices: dict[str, Array] = field(default_factory=dict)
    """Integer `[batch, max_length]` indices into the output of each stage that runs on distinct values."""
    labels: dict[str, Array] = field(default_factory=dict)
    logit_biases: dict[str, Array] = field(default_factory=dict)
    """Float32 terms added to a head's logits: one row per sentence, or per candidate arc for `deps`."""


class TrainingDataset:
    """The featurized sentences of all sources. Only arrays are retained, not the sentence objects.

    Args:
        sources: The treebanks, optionally followed by a teacher's pseudo-labeled corpus.
        treebank_count: The number of leading `sources` that are treebanks.
        bundle: The untrained bundle, which defines the classes and targets.
        recipe: Supplies the sampling parameters.
    """

    def __init__(
        self, sources: Sequence[TrainingSource], treebank_count: int, bundle: Bundle, recipe: Recipe
    ) -> None:
        self._bundle = bundle
        self._recipe = recipe
        self._classification_targets = list_classification_targets(bundle)
        characters = bundle.vocabulary.characters
        self._lemma_codec = LemmaCharacterCodec(characters, len(bundle.config.lemma_filters))
        self._character_indexer = CharacterIndexer(characters, len(bundle.config.character_filters))
        self.digest = hashlib.sha256()

        string_ids: dict[str, int] = {}
        featurizers = [Featurizer(bundle, source.vocabulary, string_ids) for source in sources]
        tables: list[dict[str, Array]] = []
        source_texts: list[list[SegmentedText]] = [[] for _ in sources]
        for source_index, (source, featurizer) in enumerate(zip(sources, featurizers, strict=True)):
            for sentences, text in source.chunks:
                self.digest.update(to_conllu(sentences))
                tables.append(featurizer(sentences, text) | {"source": np.full(len(sentences), source_index)})
                if text:
                    source_texts[source_index].append(text)
        self._arrays = {
            name: np.concatenate([table.pop(name) for table in tables]) for name in list(tables[0])
        }
        self._lengths = self._arrays["lengths"]
        self._word_offsets = lengths_to_offsets(self._lengths)
        self._candidate_offsets = lengths_to_offsets(self._arrays["question counts"])
        self._strings = np.array(list(string_ids), object)
        self._normalized_forms, self._normalized_form_ids = dictionary_encode(
            to_string_array(map(normalize_form, self._strings))
        )

        self._typologies = np.stack([build_typology_vector(source.vocabulary.typology) for source in sources])
        source_priors = [featurizer.build_template_priors() for featurizer in featurizers]
        self._template_priors = np.concatenate(source_priors)
        self._prior_offsets = lengths_to_offsets(list(map(len, source_priors)))
        source_masks = (
            [featurizer.build_logit_masks() for featurizer in featurizers] if bundle.is_multilingual else [{}]
        )
        self._logit_masks = {
            target: np.stack([masks[target] for masks in source_masks]) for target in source_masks[0]
        }

        source_lengths = np.split(self._lengths, np.flatnonzero(np.diff(self._arrays["source"])) + 1)
        self._samplers = create_source_samplers(source_lengths, treebank_count, recipe)
        words_per_epoch = [
            sampler.sentences_per_epoch * lengths.mean()
            for sampler, lengths in zip(self._samplers, source_lengths, strict=True)
        ]
        # A teacher's segmenter is no larger than the student's, so its weight is capped at the treebanks'.
        weights = np.minimum(words_per_epoch, sum(words_per_epoch[:treebank_count]))
        self._text_sampler = TextSampler(source_texts[: len(weights)], weights) if source_texts[0] else None

    def get_sentence_forms(self, sentence_indices: Array | None = None) -> list[list[str]]:
        """Returns the word forms of the sentences at `sentence_indices` (integer `[count]`), or of all."""
        if sentence_indices is None:
            sentence_indices = np.arange(len(self._lengths))
        starts = self._word_offsets[sentence_indices].tolist()
        stops = self._word_offsets[sentence_indices + 1].tolist()
        form_ids = self._arrays["form"]
        return [
            self._strings[form_ids[start:stop]].tolist() for start, stop in zip(starts, stops, strict=True)
        ]

    def sample_epoch_batches(self, epoch: int, rng: np.random.Generator, batch_words: int) -> list[Array]:
        """Samples an epoch's sentences and groups them into batches of similar length.

        Args:
            epoch: The zero-based epoch, which selects the sentences of each source.
            rng: Shuffles the batches, and perturbs the lengths so that batches differ between epochs.
            batch_words: The batch size in words.

        Returns:
            The sentence indices of each batch, integer `[batch]`.
        """
        indices = np.concatenate(
            [sampler.sample_epoch_indices(epoch, self._recipe.seed) for sampler in self._samplers]
        )
        order = indices[np.argsort(self._lengths[indices] * rng.uniform(0.92, 1.08, len(indices)))]
        batches = list(iter_batches_by_length(self._lengths, batch_words, order))
        return [batches[index] for index in rng.permutation(len(batches))]

    def build_batch(self, sentence_indices: Array, rng: np.random.Generator) -> TrainingBatch:
        """Returns the batch for `sentence_indices` (integer `[batch]`).

        `rng` samples the segmenter's text and the words on which a character-level lemmatizer is trained.
        """
        signature = self._bundle.signature
        word_indices, mask, lengths = build_padded_indices(self._word_offsets, sentence_indices)
        batch = TrainingBatch(lengths=lengths, sentence_forms=self.get_sentence_forms(sentence_indices))
        for target in self._classification_targets:
            batch.labels[target] = self._arrays[f"right {target}"][word_indices].astype(np.int64)
            batch.labels[target][~mask] = IGNORE_INDEX
        for target, logit_masks in self._logit_masks.items():
            batch.logit_biases[target] = logit_masks[self._arrays["source"][sentence_indices]]
        self._add_forms(batch, word_indices, rng)
        for column in signature.input_columns:
            stage = f"{column}_input"
            string_ids, inverse_indices = np.unique(self._arrays[column][word_indices], return_inverse=True)
            values = self._strings[string_ids].tolist()
            batch.inputs[stage] = build_column_inputs(
                column, values, self._bundle.vocabulary, self._bundle.config
            )
            batch.lookup_indices[stage] = inverse_indices.reshape(word_indices.shape)
        if "lemma" in signature.targets and "lemma" not in self._classification_targets:
            self._add_lemmas(batch, word_indices.ravel(), np.flatnonzero(mask), rng)
        if "deps" in signature.targets:
            self._add_candidate_arcs(batch, sentence_indices)
        return batch

    def _add_forms(self, batch: TrainingBatch, word_indices: Array, rng: np.random.Generator) -> None:
        """Adds the forms of the batch's words and of the segmenter's text, which is sampled independently."""
        string_ids = self._arrays["form"][word_indices].ravel()
        if self._text_sampler:
            fraction = self._recipe.segmenter_share * batch.lengths.sum() / len(self._arrays["form"])
            pretoken_count = int(fraction * len(self._arrays["atoms"]))
            pretoken_indices, gap_ids, span_lengths, labels = self._text_sampler.sample_spans(
                rng, pretoken_count
            )
            windows = build_convolution_windows(span_lengths, self._bundle.config.segmenter_layers)
            batch.inputs["boundaries"] = (gap_ids, windows)
            batch.labels["boundaries"] = labels
            string_ids = np.append(string_ids, self._arrays["atoms"][pretoken_indices])
        form_ids, inverse_indices = np.unique(self._normalized_form_ids[string_ids], return_inverse=True)
        batch.normalized_forms = [self._normalized_forms[form_id] for form_id in form_ids.tolist()]
        batch.inputs["words"] = self._character_indexer(batch.normalized_forms)
        batch.lookup_indices["words"] = inverse_indices[: word_indices.size].reshape(word_indices.shape)
        batch.lookup_indices["atoms"] = inverse_indices[word_indices.size :]

    def _add_lemmas(
        self, batch: TrainingBatch, word_indices: Array, positions: Array, rng: np.random.Generator
    ) -> None:
        """Adds a sample of distinct words, because decoding a lemma costs as much as parsing its word.

        `positions` are the indices of the non-padding entries in the flattened `word_indices`.
        """
        positions = rng.permutation(positions)
        form_ids = self._normalized_form_ids[self._arrays["form"][word_indices[positions]]]
        _, first_occurrences = np.unique(form_ids, return_index=True)
        sample_size = 1 + int(self._recipe.lemma_share * len(positions))
        positions = positions[rng.permutation(first_occurrences)[:sample_size]]
        forms = self._strings[self._arrays["form"][word_indices[positions]]].tolist()
        lemmas = self._strings[self._arrays["lemma"][word_indices[positions]]].tolist()
        batch.inputs["lemma"] = self._lemma_codec.build_inputs(forms, positions)
        batch.labels["lemma"] = np.concatenate(
            [
                self._lemma_codec.encode_lemma(form, lemma if has_lemma(form, lemma) else None, IGNORE_INDEX)
                for form, lemma in zip(forms, lemmas, strict=True)
            ]
        )

    def _add_candidate_arcs(self, batch: TrainingBatch, sentence_indices: Array) -> None:
        config = self._bundle.config
        starts = self._candidate_offsets[sentence_indices]
        counts = self._candidate_offsets[sentence_indices + 1] - starts
        candidates = self._arrays["questions"][np.repeat(starts, counts) + compute_segment_positions(counts)]
        words, heads, path_ids, template_labels, source_path_ids = candidates.T.astype(np.int64)
        row_offsets = np.repeat(np.arange(len(sentence_indices)) * batch.lengths.max(), counts)
        flat_words = words + row_offsets
        flat_heads = heads + row_offsets
        source_indices = self._arrays["source"][sentence_indices]
        prior_rows = self._prior_offsets[np.repeat(source_indices, counts)] + source_path_ids
        batch.labels["deps"] = template_labels
        batch.logit_biases["deps"] = self._template_priors[prior_rows]
        if config.grapher == "sequence":
            upos_ids = batch.labels["upos"].clip(0)
            batch.inputs["deps"] = (upos_ids, *build_span_inputs(flat_words, flat_heads, config.max_distance))
            batch.inputs["sequence_start"] = build_start_inputs(
                batch.lengths, self._typologies[source_indices]
            )
            batch.inputs["sequence"], batch.labels["sequence"] = build_decoder_inputs_and_labels(
                words, heads, counts, batch.lengths, config.max_distance
            )
        else:
            batch.inputs["deps"] = (flat_words, flat_heads, path_ids)
