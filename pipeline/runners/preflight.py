"""Checks, before a run starts, that its workers can reach the paths, the device and the model."""

import re
from collections.abc import Sequence

from combo_beam.corpus.errors import UsageError
from combo_beam.model.backends.devices import resolve_device
from combo_beam.model.bundles.hub import download_weights
from combo_beam.model.multilingual.model_set import ModelSet
from combo_beam.pipeline.settings import Job

_LOCAL_CLUSTER_PATTERN = re.compile(
    r"local(-cluster)?(\[.*\])?|\[(auto|local)\]|embed|(\w+://)?(localhost|127(\.\d+){3}|\[::1\])(:\d+)?/?"
)


def is_local_cluster(cluster: str) -> bool:
    """Returns whether `cluster`, a master URL or a job server address, refers to this machine."""
    return _LOCAL_CLUSTER_PATTERN.fullmatch(cluster) is not None


def check_reachable(addresses: Sequence[str], runner_name: str, is_remote: bool) -> None:
    """Checks that workers in other processes can access every path.

    Args:
        addresses: The paths and URLs, as the user wrote them.
        runner_name: The runner's name, for the error message.
        is_remote: Whether the workers run on other machines.

    Raises:
        UsageError: An address is a `memory://` URL, or is a local path although `is_remote` is true.
    """
    for address in addresses:
        if address.startswith("memory://"):
            raise UsageError(
                f"{address} is in this process's memory, which {runner_name} workers cannot access"
            )
        if is_remote and "://" not in address:
            raise UsageError(
                f"{address} is a local path, which {runner_name} workers cannot access; "
                "use a URL, or file://PATH if every worker has that path"
            )


def check_local_environment(job: Job) -> None:
    """Checks the device of `job`, and downloads its encoder weights in the driver, which shows progress.

    Raises:
        UsageError: The device is unavailable, or the weights cannot be downloaded.
    """
    if job.device != "auto":
        resolve_device(job.device)
    for hub_reference in filter(None, ModelSet.read_models(job.model_sources or job.models).hub_references):
        download_weights(hub_reference)
