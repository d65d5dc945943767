"""Loads each model once per process."""

import threading
from dataclasses import replace
from functools import cache

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.faults import retry_environment_faults
from combo_beam.model.annotator import Annotator
from combo_beam.model.backends.devices import count_usable_gpus, resolve_device
from combo_beam.model.multilingual.model_set import ModelSet
from combo_beam.model.signature import AnnotationOptions
from combo_beam.pipeline.worker.resources import claim_worker_index

_load_lock = threading.Lock()


def get_cached_annotator(
    model_sources: tuple[str, ...],
    fingerprint: str,
    device: str,
    options: AnnotationOptions,
    worker_index: int | None = None,
) -> Annotator:
    """Returns the annotator for these arguments, which is loaded at the first call. It is thread-safe.

    Args:
        model_sources: The model addresses, with their credentials.
        fingerprint: The expected fingerprint of the model set.
        device: A device name, or "auto".
        options: The annotation options. An empty `targets` selects all of the model's targets.
        worker_index: This worker's index on its machine, which selects a GPU. If it is None and there are
            several GPUs, an index is claimed.

    Raises:
        UsageError: The model or device is unavailable, or the fingerprint differs.
        EnvironmentFaultError: An environment fault persisted through the retries.
    """
    with _load_lock:
        if worker_index is None and not device.startswith("cpu") and count_usable_gpus() > 1:
            worker_index = claim_worker_index()
        device = resolve_device(device, worker_index or 0)
        return retry_environment_faults(lambda: _load_annotator(model_sources, fingerprint, device, options))


@cache
def _load_annotator(
    model_sources: tuple[str, ...], fingerprint: str, device: str, options: AnnotationOptions
) -> Annotator:
    model_set = ModelSet.read_models(model_sources)
    if model_set.fingerprint != fingerprint:
        raise UsageError(
            f"model {','.join(model_set.addresses)} has fingerprint {model_set.fingerprint} on a worker, "
            f"expected {fingerprint}"
        )
    return Annotator(
        model_set, device, replace(options, targets=options.targets or model_set.signature.targets)
    )
