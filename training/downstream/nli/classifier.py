"""A trained NLI classifier: loading, saving, prediction and evaluation."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from combo_beam.corpus.errors import UsageError, as_usage_error
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.output.directory import OutputDirectory
from combo_beam.corpus.stored_json import check_format_version, validate_keys
from combo_beam.model.multilingual.language_id import upgrade_fingerprint
from combo_beam.training.downstream.dataset import Batch, EmbeddingDataset, Example, collate
from combo_beam.training.downstream.nli.config import ClassifierConfig
from combo_beam.training.downstream.nli.data import (
    encode_labels,
    get_label,
    has_both_texts,
    iter_ordered_batches,
    open_pairs,
)
from combo_beam.training.downstream.nli.network import NliNetwork

FORMAT_VERSION = 1
_METADATA_FILE = "classifier.json"
_WEIGHTS_FILE = "weights.safetensors"
_REQUIRED_KEYS = ("format_version", "design", "label_key", "annotation")
_INFERENCE_BATCH_SIZE = 128


@dataclass
class NliClassifier:
    """A network with the metadata that is needed to apply it to new pairs.

    Attributes:
        config: The architecture, the input vectors and the labels.
        network: The network.
        label_key: The key of the label in the training records.
        annotation_metadata: The `model` and the `settings` of the run that annotated the training data.
    """

    config: ClassifierConfig
    network: NliNetwork
    label_key: str
    annotation_metadata: dict[str, Any]

    @classmethod
    def load(cls, directory: str | os.PathLike[str], device: str) -> Self:
        """Loads the classifier in `directory`, a path or URL, onto the torch `device`.

        Raises:
            UsageError: A file is missing or malformed, or has an unsupported format version.
        """
        storage = Storage(Location.parse(directory))
        with as_usage_error(f"cannot load a classifier from {directory}"):
            metadata = json.loads(storage.read_required(_METADATA_FILE))
            check_format_version(metadata["format_version"], FORMAT_VERSION, f"classifier {directory}")
            source = f"{_METADATA_FILE} of classifier {directory}"
            metadata = validate_keys(metadata, source, _REQUIRED_KEYS, {"seed": None, "dev_scores": None})
            config = ClassifierConfig.from_json(metadata["design"], source)
            network = NliNetwork(config)
            network.load_state_dict(safetensors.torch.load(storage.read_required(_WEIGHTS_FILE)))
            return cls(
                config=config,
                network=network.to(device),
                label_key=metadata["label_key"],
                annotation_metadata=metadata["annotation"],
            )

    def save(self, directory: str, training_metadata: dict[str, Any]) -> None:
        """Writes the weights and `classifier.json`.

        Args:
            directory: The path or URL of the output directory.
            training_metadata: The entries "seed" and "dev_scores". `load` rejects any other key.
        """
        storage = Storage(Location.parse(directory))
        metadata = {
            "format_version": FORMAT_VERSION,
            "design": self.config.to_json(),
            "label_key": self.label_key,
            **training_metadata,
            "annotation": self.annotation_metadata,
        }
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.network.state_dict().items()}
        storage.write(_WEIGHTS_FILE, safetensors.torch.save(weights))
        storage.write(_METADATA_FILE, json.dumps(metadata, indent=2).encode())

    @property
    def model_addresses(self) -> list[str]:
        """The models that annotated the training data, as values for `--model`."""
        model = self.annotation_metadata["model"]
        if "addresses" in model:
            return model["addresses"]
        if "," not in model["fingerprint"]:
            return [model["name"]]
        # Release 0.4.0 joined them with commas, which a path may contain too. The last has no language code.
        *language_addresses, remainder = re.split(r",(?=[a-z]{2,3}=)", model["name"])
        return [*language_addresses, *re.split(r",(?=/|\w+://|[^,]*$)", remainder, maxsplit=1)]

    def open_dataset(self, directory: str | os.PathLike[str], **options: Any) -> EmbeddingDataset:
        """Opens annotated pairs as an unsharded dataset with the columns that this classifier reads.

        Args:
            directory: The path or URL of an output directory.
            **options: The shuffle options of `EmbeddingDataset`.

        Raises:
            UsageError: The directory has no pairs, lacks required vectors, or was annotated by another model.
        """
        self._check_compatibility(open_pairs(directory))
        return EmbeddingDataset(directory, self.config.columns, rank=0, world_size=1, **options)

    def get_text_tensors(self, batch: Batch) -> list[dict[str, Tensor]]:
        """Returns the premises and the hypotheses of `batch` on the network's device.

        They are identified by the training data's text keys if `batch` has those, or else by their order.
        """
        training_keys = self.annotation_metadata["settings"]["text-key"]
        text_keys = training_keys if set(training_keys) == set(batch.fields) else batch.fields
        device = self.network.shift.device
        return [{column: tensor.to(device) for column, tensor in batch[key].items()} for key in text_keys]

    @torch.inference_mode()
    def predict_probabilities(self, pairs: Sequence[Example]) -> Tensor:
        """Returns float32 `[pairs, labels]` on the CPU. No text of `pairs` may be empty."""
        return self.network.eval()(*self.get_text_tensors(collate(pairs))).softmax(-1).cpu()

    def predict(self, examples: Iterable[Example]) -> Iterator[dict[str, Any]]:
        """Yields the `id`, `label` and `probabilities` of each of `examples`, in order.

        A pair with an empty text has the label None and no probabilities.

        Raises:
            UsageError: A text is longer than `MAX_TEXT_WORDS`.
        """
        labels = self.config.labels
        for batch in iter_ordered_batches(examples, _INFERENCE_BATCH_SIZE):
            pairs = list(filter(has_both_texts, batch))
            rows = iter(self.predict_probabilities(pairs).tolist() if pairs else [])
            for example in batch:
                probabilities = dict(zip(labels, next(rows), strict=True)) if has_both_texts(example) else {}
                yield {
                    "id": example.doc_id,
                    "label": max(probabilities, key=probabilities.__getitem__, default=None),
                    "probabilities": {label: round(value, 4) for label, value in probabilities.items()},
                }

    def evaluate(self, examples: Iterable[Example], label_key: str) -> dict[str, Any]:
        """Compares the predictions with the gold labels.

        Args:
            examples: The pairs. One without a label or with an empty text is skipped.
            label_key: The key of the gold label in each record.

        Returns:
            `accuracy` in percent, the counts `pairs` and `skipped`, and `confusion[gold][predicted]`.

        Raises:
            UsageError: A label is unknown to the classifier, a text is too long, or every pair is skipped.
        """
        labels = self.config.labels
        skipped_count = 0
        confusion = {label: dict.fromkeys(labels, 0) for label in labels}
        for batch in iter_ordered_batches(examples, _INFERENCE_BATCH_SIZE):
            metas = [json.loads(example.meta) for example in batch]
            gold_indices = encode_labels(metas, label_key, labels)
            for meta, gold_index, prediction in zip(metas, gold_indices, self.predict(batch), strict=True):
                gold_label = get_label(meta, label_key)
                if not gold_label or not prediction["label"]:
                    skipped_count += 1
                elif gold_index < 0:
                    raise UsageError(
                        f"record {prediction['id']!r} has the label {gold_label!r}; "
                        f"expected one of {', '.join(labels)}"
                    )
                else:
                    confusion[labels[gold_index]][prediction["label"]] += 1
        pair_count = sum(sum(row.values()) for row in confusion.values())
        if not pair_count:
            raise UsageError(f"no pair has a label under the key {label_key!r}; see --label-key")
        accuracy = round(100 * sum(confusion[label][label] for label in labels) / pair_count, 2)
        return {"accuracy": accuracy, "pairs": pair_count, "skipped": skipped_count, "confusion": confusion}

    def _check_compatibility(self, output: OutputDirectory) -> None:
        model = self.annotation_metadata["model"]
        if upgrade_fingerprint(output.fingerprint) != upgrade_fingerprint(model["fingerprint"]):
            raise UsageError(
                f"{output.url} was annotated by another model (fingerprint {output.fingerprint}, expected "
                f"{model['fingerprint']} as in the training data); annotate it with --model {model['name']}"
            )
        if not set(self.config.vector_sizes) <= set(output.settings["vectors"]):
            raise UsageError(
                f"{output.url} lacks vectors that the classifier reads: it has "
                f"{','.join(output.settings['vectors'])}; "
                f"annotate with --vectors {','.join(self.config.vector_sizes)}"
            )
