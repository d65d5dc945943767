"""Saves and restores the state of a training run as one safetensors file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.stored_json import validate_keys
from combo_beam.model.bundles.resolution import BUNDLE_FILE_NAMES, COMPRESSED_SUFFIX, MANIFEST_FILE
from combo_beam.model.bundles.storage import STAGING_DIRECTORY

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"
VECTOR_CACHE_FILE_NAME = "vectors.cache"
_PARTIAL_FILE_NAME = f"{CHECKPOINT_FILE_NAME}.partial"


@dataclass
class TrainingProgress:
    """The counters from which an interrupted training run resumes."""

    signature: str
    """A digest of the recipe, the data and the base model."""
    epoch: int = 0
    batch_index: int = 0
    step_count: int = 0
    elapsed_seconds: float = 0.0
    evaluation_count: int = 0
    best_score: float = -1.0
    evaluations_without_improvement: int = 0
    plateau_count: int = 0

    def to_json(self) -> dict[str, Any]:
        """Returns the fields under the keys that a checkpoint stores."""
        return {
            "signature": self.signature,
            "epoch": self.epoch,
            "batch": self.batch_index,
            "steps": self.step_count,
            "seconds": self.elapsed_seconds,
            "evaluations": self.evaluation_count,
            "best_score": self.best_score,
            "evaluations_without_gain": self.evaluations_without_improvement,
            "plateaus": self.plateau_count,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], source: str) -> Self:
        """Returns the progress that `to_json` serialized as `stored`.

        Raises:
            UsageError: A key is unknown or missing. The message names the file `source`.
        """
        defaults = {
            "epoch": 0,
            "batch": 0,
            "steps": 0,
            "seconds": 0.0,
            "evaluations": 0,
            "best_score": -1.0,
            "evaluations_without_gain": 0,
            "plateaus": 0,
        }
        values = validate_keys(stored, f"'progress' in {source}", ("signature",), defaults)
        return cls(
            signature=values["signature"],
            epoch=values["epoch"],
            batch_index=values["batch"],
            step_count=values["steps"],
            elapsed_seconds=values["seconds"],
            evaluation_count=values["evaluations"],
            best_score=values["best_score"],
            evaluations_without_improvement=values["evaluations_without_gain"],
            plateau_count=values["plateaus"],
        )


def check_model_directory(directory: Path) -> None:
    """Raises `UsageError` unless `directory` is missing, empty or contains only a resumable run."""
    paths = directory.iterdir() if directory.is_dir() else ()
    names = {path.name.removesuffix(COMPRESSED_SUFFIX) for path in paths}
    checkpoint_names = {CHECKPOINT_FILE_NAME, _PARTIAL_FILE_NAME}
    allowed_names = {
        *checkpoint_names,
        VECTOR_CACHE_FILE_NAME,
        MANIFEST_FILE,
        STAGING_DIRECTORY,
        *BUNDLE_FILE_NAMES,
    }
    is_resumable = bool(names & checkpoint_names) and names <= allowed_names
    if directory.is_file() or (names and not is_resumable):
        raise UsageError(
            f"--output '{directory}' already holds a finished model or other files; "
            "expected an empty directory or an interrupted training run"
        )


def save_checkpoint(
    directory: Path, progress: TrainingProgress, state: Mapping[str, Tensor], optimizer: torch.optim.Optimizer
) -> None:
    """Atomically replaces the checkpoint in `directory`.

    Args:
        directory: The existing output directory of the run.
        progress: The counters, which are stored in the file's metadata.
        state: The model's tensors by name, of any dtype and shape.
        optimizer: The optimizer whose per-parameter state is saved.
    """
    tensors = dict(state)
    for index, parameter_state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in parameter_state.items()}
    # Tensors are cloned because cuDNN keeps an LSTM's weights in one shared buffer.
    tensors = {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
    partial_path = directory / _PARTIAL_FILE_NAME
    safetensors.torch.save_file(tensors, partial_path, {"progress": json.dumps(progress.to_json())})
    partial_path.replace(directory / CHECKPOINT_FILE_NAME)


def load_checkpoint(
    directory: Path, signature: str, state: Mapping[str, Tensor], optimizer: torch.optim.Optimizer
) -> TrainingProgress:
    """Restores the checkpoint in `directory`, if there is one.

    Args:
        directory: The output directory of the run.
        signature: The digest of the current run, which the checkpoint must match.
        state: The model's tensors by name, which are overwritten in place.
        optimizer: The optimizer whose per-parameter state is replaced.

    Returns:
        The stored progress, or the initial progress if there is no checkpoint.

    Raises:
        UsageError: The checkpoint has a different signature or invalid progress keys.
    """
    path = directory / CHECKPOINT_FILE_NAME
    if not path.exists():
        return TrainingProgress(signature)
    with safetensors.safe_open(path, "pt") as file:
        progress = TrainingProgress.from_json(json.loads(file.metadata()["progress"]), str(path))
        if progress.signature != signature:
            raise UsageError(
                f"--output '{directory}' contains a checkpoint for a different recipe or different data; "
                "choose another --output"
            )
        for name, tensor in state.items():
            tensor.detach().copy_(file.get_tensor(name))
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key in file.keys():  # noqa: SIM118
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                optimizer_state.setdefault(int(index), {})[name] = file.get_tensor(key)
    optimizer.load_state_dict(
        {"state": optimizer_state, "param_groups": optimizer.state_dict()["param_groups"]}
    )
    return progress


def remove_checkpoint(directory: Path) -> None:
    """Deletes the checkpoint and the encoder output cache from `directory`, if they exist."""
    for name in (VECTOR_CACHE_FILE_NAME, CHECKPOINT_FILE_NAME):
        (directory / name).unlink(missing_ok=True)
