"""Universal Dependencies annotation and morphosyntactic embeddings on Apache Beam."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The redundant aliases mark these names as exported.
    from combo_beam import pipeline as pipeline
    from combo_beam.corpus.errors import IncompleteError as IncompleteError
    from combo_beam.corpus.errors import UsageError as UsageError
    from combo_beam.corpus.output.reader import read_output as read_output
    from combo_beam.corpus.views import Document as Document
    from combo_beam.corpus.views import Sentence as Sentence
    from combo_beam.corpus.views import Word as Word
    from combo_beam.jobs.annotate import annotate as annotate
    from combo_beam.jobs.distill import distill as distill
    from combo_beam.jobs.evaluate import evaluate as evaluate
    from combo_beam.jobs.models import export_model as export_model
    from combo_beam.jobs.models import fetch_model as fetch_model
    from combo_beam.jobs.models import list_models as list_models
    from combo_beam.jobs.nli import evaluate_nli as evaluate_nli
    from combo_beam.jobs.nli import predict_nli as predict_nli
    from combo_beam.jobs.nli import train_nli as train_nli
    from combo_beam.jobs.parse import parse as parse
    from combo_beam.jobs.report import report as report
    from combo_beam.jobs.train import train as train
    from combo_beam.model.annotator import Annotator as Annotator
    from combo_beam.model.annotator import load as load
    from combo_beam.training.downstream.dataset import Batch as Batch
    from combo_beam.training.downstream.dataset import EmbeddingDataset as EmbeddingDataset
    from combo_beam.training.downstream.dataset import Example as Example
    from combo_beam.training.downstream.dataset import collate as collate

# ONNX Runtime stores a device id and uploads usage events unless this is set before its library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Each name is imported on first access, so that importing the package loads no dependency.
_EXPORTS_BY_MODULE = {
    "corpus.errors": ("IncompleteError", "UsageError"),
    "corpus.output.reader": ("read_output",),
    "corpus.views": ("Document", "Sentence", "Word"),
    "jobs.annotate": ("annotate",),
    "jobs.distill": ("distill",),
    "jobs.evaluate": ("evaluate",),
    "jobs.models": ("export_model", "fetch_model", "list_models"),
    "jobs.nli": ("evaluate_nli", "predict_nli", "train_nli"),
    "jobs.parse": ("parse",),
    "jobs.report": ("report",),
    "jobs.train": ("train",),
    "model.annotator": ("Annotator", "load"),
    "training.downstream.dataset": ("Batch", "EmbeddingDataset", "Example", "collate"),
}
_PUBLIC_NAMES = sorted(["pipeline", *(name for names in _EXPORTS_BY_MODULE.values() for name in names)])

if not TYPE_CHECKING:  # Type checkers cannot evaluate a computed `__all__`, and would export nothing.
    __all__ = _PUBLIC_NAMES


def __getattr__(name: str) -> Any:
    if name == "pipeline":
        return import_module("combo_beam.pipeline")
    for module_name, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"combo_beam.{module_name}"), name)
    raise AttributeError(f"module 'combo_beam' has no attribute {name!r}")


def __dir__() -> list[str]:
    return _PUBLIC_NAMES
