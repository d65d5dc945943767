"""Trains all heads and the segmenter jointly, and saves the bundle with the best dev score."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from tqdm import tqdm

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.credentials import redact_secrets
from combo_beam.corpus.records import PretokenizedSentence
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.model.annotator import Annotator
from combo_beam.model.backends.factory import make_encode_function
from combo_beam.model.backends.tracer import trace_network
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.bundles.storage import load_bundle, save_bundle
from combo_beam.model.confidence import Calibration
from combo_beam.model.embeddings.static import StaticVectors
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.multilingual.model_set import ModelSet
from combo_beam.model.network.combo import ComboNetwork
from combo_beam.model.network.encoders import StandardizingProjection
from combo_beam.training.checkpoint import load_checkpoint, remove_checkpoint, save_checkpoint
from combo_beam.training.distillation import DistillationData
from combo_beam.training.encoders.bfloat16 import supports_bfloat16
from combo_beam.training.encoders.static import StaticEmbeddingTable
from combo_beam.training.evaluation.calibration import INITIAL_PLATT_PARAMETERS
from combo_beam.training.evaluation.dev_evaluator import DevEvaluator
from combo_beam.training.evaluation.scorer import METRIC_BY_TARGET, format_scores
from combo_beam.training.fine_tuning import find_resized_output_layers, inherit_weights
from combo_beam.training.losses import MultiTaskLoss
from combo_beam.training.model_builder import build_bundle_and_dataset
from combo_beam.training.optimization.optimizer import LEARNING_RATE_HALVING_FRACTIONS, TrainingOptimizer
from combo_beam.training.optimization.time_budget import TimeBudget
from combo_beam.training.run_config import TrainingRunConfig

CHECKPOINT_INTERVAL_SECONDS = 60.0
_SAMPLE_SENTENCE_COUNT = 64
_PROGRESS_BAR_TOTAL = 1000
_PROGRESS_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"

_logger = logging.getLogger(__name__)


class Trainer:
    """Builds the network, dataset and optimizer, and restores the output directory's checkpoint, if any.

    Args:
        run_config: The validated configuration of the run.
        distillation_data: A teacher's output to train on in addition to the treebank, or None.

    Raises:
        UsageError: The checkpoint belongs to a different run, or the model cannot be built from the data.
    """

    def __init__(
        self, run_config: TrainingRunConfig, distillation_data: DistillationData | None = None
    ) -> None:
        recipe = run_config.recipe
        base = run_config.base
        self.recipe = recipe
        self.output_directory = run_config.output_directory
        self.device = torch.device(run_config.device)
        self._max_seconds = run_config.max_seconds
        # Without a transformer, the matrix products are too small to amortize compiling a kernel per shape.
        use_bfloat16 = supports_bfloat16(self.device) and recipe.vectors.use in ("adapters", "tuned")
        self._autocast = torch.autocast("cpu", enabled=use_bfloat16)
        train_sentences = [sentence for treebank in run_config.treebanks for sentence in treebank.train]
        self._dev_sentences = [sentence for treebank in run_config.treebanks for sentence in treebank.dev]
        self._dev_evaluator = DevEvaluator(run_config.treebanks)
        self._batch_words = recipe.choose_batch_words(_count_words(train_sentences))
        bundle, self.dataset = build_bundle_and_dataset(run_config, distillation_data)

        torch.manual_seed(recipe.seed)
        self.network = ComboNetwork(bundle).to(self.device)
        self.untrained_bundle = replace(bundle, traced_graphs=trace_network(self.network))
        self.contextual_encoder = self.embedding_table = None
        if isinstance(bundle.pretrained, StaticVectors):
            is_trainable = recipe.vectors.use == "tuned_table"
            self.embedding_table = StaticEmbeddingTable(bundle.pretrained, is_trainable, self.device)
        if isinstance(bundle.pretrained, TransformerSpec):
            from combo_beam.training.encoders.transformer import ContextualEncoder

            self.contextual_encoder = ContextualEncoder(bundle, recipe.vectors, self.device)
            self.untrained_bundle = replace(
                self.untrained_bundle, pretrained=self.contextual_encoder.transformer_spec
            )
            stride = max(len(train_sentences) // _SAMPLE_SENTENCE_COUNT, 1)
            sample_forms = [sentence.columns[0] for sentence in train_sentences[::stride]]
            projection = self.network.word_input
            assert isinstance(projection, StandardizingProjection)
            with torch.no_grad(), self._autocast:
                projection.fit_statistics(self.contextual_encoder(sample_forms))
        if run_config.unsliced_base:
            inherit_weights(self.network, bundle, run_config.unsliced_base)
        self.loss_function = MultiTaskLoss(
            self.network, self.contextual_encoder, self.embedding_table, bundle, recipe, self.device
        )
        pretrained_encoder = self.contextual_encoder or self.embedding_table
        encoder_parameters = pretrained_encoder.get_trainable_parameters() if pretrained_encoder else {}
        resized_layers = find_resized_output_layers(self.network, bundle, base) if base else []
        is_fine_tuning = base is not None
        self.optimizer = TrainingOptimizer(
            self.network, encoder_parameters, recipe, is_fine_tuning, resized_layers
        )

        digest = self.dataset.digest.copy()
        digest.update(f"{redact_secrets(recipe.model_dump_json())}{base and base.fingerprint}".encode())
        digest.update(to_conllu(SentenceBatch.from_pretokenized(self._dev_sentences).assign_sentence_ids()))
        self.progress = load_checkpoint(
            self.output_directory,
            digest.hexdigest(),
            self.optimizer.get_checkpoint_tensors(),
            self.optimizer.torch_optimizer,
        )

    def run(self, start_time: float) -> Bundle:
        """Trains until the schedule ends or the time limit is reached.

        Args:
            start_time: The `time.monotonic()` value from which the time limit counts.

        Returns:
            The bundle with the best dev score, as saved in the output directory.
        """
        progress = self.progress
        recipe = self.recipe
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self._save_checkpoint()
        if self.contextual_encoder and self.contextual_encoder.cache:
            self.contextual_encoder.cache.open_cache_file(
                self.output_directory,
                [
                    *self.dataset.get_sentence_forms(),
                    *(sentence.columns[0] for sentence in self._dev_sentences),
                ],
            )
        # This warm-up keeps decoder compilation from pushing the final evaluation past the time limit.
        self._create_annotator(self._export_bundle()).annotate(self._dev_sentences[:_SAMPLE_SENTENCE_COUNT])
        time_budget = TimeBudget(
            start_time - progress.elapsed_seconds, self._max_seconds, _count_words(self._dev_sentences)
        )
        completed_fraction = time_budget.get_used_fraction()
        with tqdm(
            total=_PROGRESS_BAR_TOTAL, desc="Training", bar_format=_PROGRESS_BAR_FORMAT, disable=None
        ) as progress_bar:
            while progress.epoch < recipe.epochs and completed_fraction < 1:
                rng = np.random.default_rng([recipe.seed, progress.epoch])
                batches = self.dataset.sample_epoch_batches(progress.epoch, rng, self._batch_words)
                while progress.batch_index < len(batches) and completed_fraction < 1:
                    completed_epochs = progress.epoch + progress.batch_index / len(batches)
                    completed_fraction = max(completed_fraction, completed_epochs / recipe.epochs)
                    with time_budget.measure_step(self._batch_words):
                        self._run_training_step(batches[progress.batch_index], completed_fraction)
                    progress.batch_index += 1
                    progress.step_count += 1
                    completed_fraction = max(completed_fraction, time_budget.get_used_fraction())
                    progress.elapsed_seconds = time_budget.get_elapsed_seconds()
                    progress_bar.update(int(_PROGRESS_BAR_TOTAL * completed_fraction) - progress_bar.n)
                    scheduled_evaluations = int(completed_fraction * recipe.evaluations)
                    if (
                        progress.evaluation_count != scheduled_evaluations
                        and time_budget.try_start_evaluation()
                    ):
                        progress.evaluation_count = scheduled_evaluations
                        self._evaluate_and_save_best()
                        self._save_checkpoint()
                        if progress.plateau_count > len(LEARNING_RATE_HALVING_FRACTIONS):
                            completed_fraction = 1.0
                    elif time.monotonic() - self._last_checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS:
                        self._save_checkpoint()
                if progress.batch_index == len(batches):
                    progress.epoch += 1
                    progress.batch_index = 0
                progress_bar.set_postfix(epoch=progress.epoch)
            return self._finalize_model()

    def _run_training_step(self, sentence_indices: Array, completed_fraction: float) -> None:
        # Seeding from the epoch and batch index makes a resumed run identical to an uninterrupted one.
        rng = np.random.default_rng([self.recipe.seed, self.progress.epoch, self.progress.batch_index + 1])
        torch.manual_seed(int(rng.integers(1 << 62)))
        compute_loss = self._autocast(self.loss_function.__call__)
        closure = partial(compute_loss, self.dataset.build_batch(sentence_indices, rng))
        self.optimizer.step(closure, self.progress, completed_fraction)

    def _save_checkpoint(self) -> None:
        save_checkpoint(
            self.output_directory,
            self.progress,
            self.optimizer.get_checkpoint_tensors(),
            self.optimizer.torch_optimizer,
        )
        self._last_checkpoint_time = time.monotonic()

    def _evaluate_and_save_best(self) -> None:
        """Scores the exported model on the dev data, and saves it if no earlier model scored higher."""
        progress = self.progress
        recipe = self.recipe
        with self.optimizer.use_averaged_weights():
            bundle = self._export_bundle()
        scores, platt_parameters = self._dev_evaluator(self._create_annotator(bundle), raw=False)
        _logger.info("epoch %d: dev %s", progress.epoch, format_scores(scores, bundle.signature))

        mean_score = fmean(scores.get(METRIC_BY_TARGET[target], 0.0) for target in bundle.signature.targets)
        if mean_score > progress.best_score:
            progress.evaluations_without_improvement = 0
        else:
            progress.evaluations_without_improvement += 1
        if recipe.schedule == "plateau" and progress.evaluations_without_improvement >= recipe.patience:
            progress.plateau_count += 1
            progress.evaluations_without_improvement = 0
        if mean_score >= progress.best_score:
            progress.best_score = mean_score
            calibration = Calibration(pretokenized=platt_parameters, raw_text=platt_parameters)
            metadata = {**bundle.metadata, "dev_scores": {"given_tokens": scores}}
            save_bundle(
                replace(bundle, calibration=calibration, metadata=metadata), str(self.output_directory)
            )

    def _export_bundle(self) -> Bundle:
        """Returns a bundle with the current weights in float16."""
        transformer_weights = self.contextual_encoder.get_bundle_weights() if self.contextual_encoder else {}
        pretrained = (
            self.embedding_table.to_static_vectors()
            if self.embedding_table
            else self.untrained_bundle.pretrained
        )
        return replace(
            self.untrained_bundle,
            pretrained=pretrained,
            weights=_to_float16(self.optimizer.get_network_weights()),
            transformer_weights=_to_float16(transformer_weights),
        )

    def _create_annotator(self, bundle: Bundle) -> Annotator:
        cache = self.contextual_encoder and self.contextual_encoder.cache
        encode = cache.encode if cache else make_encode_function(bundle, str(self.device))
        calibration = Calibration(pretokenized=INITIAL_PLATT_PARAMETERS, raw_text=INITIAL_PLATT_PARAMETERS)
        model_set = ModelSet.from_bundle(replace(bundle, calibration=calibration))
        return Annotator(model_set, "cpu", model_set.resolve_options(), encode)

    def _finalize_model(self) -> Bundle:
        """Runs the final evaluation, calibrates the best bundle on raw text, and removes the checkpoint."""
        self._evaluate_and_save_best()
        best_bundle = load_bundle(str(self.output_directory.resolve()))
        if best_bundle.signature.accepts_raw_text:
            scores, platt_parameters = self._dev_evaluator(self._create_annotator(best_bundle), raw=True)
            best_bundle.metadata["dev_scores"]["raw_text"] = scores
            calibration = best_bundle.calibration._replace(raw_text=platt_parameters)
            best_bundle = replace(best_bundle, calibration=calibration)
            save_bundle(best_bundle, str(self.output_directory))
        remove_checkpoint(self.output_directory)
        return best_bundle


def _count_words(sentences: Sequence[PretokenizedSentence]) -> int:
    return sum(len(sentence.starts) for sentence in sentences)


def _to_float16(weights: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().half().cpu().contiguous().numpy() for name, tensor in weights.items()}
