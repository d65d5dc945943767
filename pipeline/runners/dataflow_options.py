"""Default pipeline options for Dataflow."""

import time
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.output.layout import STATE_DIRECTORY
from combo_beam.pipeline.settings import Job

_INSTALLATION_OPTIONS = ("sdk_container_image", "setup_file", "extra_packages", "requirements_file")
_DEFAULT_GPU_OPTION = "worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver:latest"
_REQUIREMENTS_FILE = Path(__file__).with_name("dataflow-requirements.txt")
_CORES_PER_MACHINE = 8
_ASSUMED_MACHINE_COUNT = 100


def configure_dataflow(
    job: Job, user_options: Mapping[str, Any]
) -> tuple[Job, dict[str, object], dict[str, object]]:
    """Validates a Dataflow job, and chooses the options that the user did not set.

    Args:
        job: The job to configure.
        user_options: The Beam options that the user set, keyed by name.

    Returns:
        The job with its device and worker count; the default options; and the overrides, which extend the
            user's values and replace them.

    Raises:
        UsageError: A required option or the `gcp` extra is missing, or the output is a local path.
    """
    _validate_options(job, user_options)
    service_options = user_options.get("dataflow_service_options", [])
    has_accelerator = any(
        "accelerator=" in option for option in [*service_options, *user_options.get("resource_hints", [])]
    )
    defaults: dict[str, object] = {
        "job_name": time.strftime("combo-beam-%Y%m%d-%H%M%S", time.gmtime()),
        "temp_location": user_options.get("staging_location") or f"{job.output}/{STATE_DIRECTORY}/dataflow",
        "machine_type": f"n2d-standard-{_CORES_PER_MACHINE}",
        "disk_size_gb": 50,
        # Dataflow starts one process per core, and one thread saturates that core.
        "number_of_worker_harness_threads": 1,
    }
    if "sdk_container_image" in user_options:
        defaults["sdk_location"] = "container"
    elif "requirements_file" not in user_options:
        defaults |= {"requirements_file": str(_REQUIREMENTS_FILE), "requirements_cache": "skip"}
    overrides: dict[str, object] = {}
    if has_accelerator:
        del defaults["machine_type"]  # The machine type depends on the GPU type.
        # A requested GPU is billed, so a silent fallback to the CPU must be an error.
        job = replace(job, device="cuda" if job.device == "auto" else job.device)
    elif job.device.startswith("cuda"):
        defaults["machine_type"] = f"g2-standard-{_CORES_PER_MACHINE}"
        overrides["dataflow_service_options"] = [*service_options, _DEFAULT_GPU_OPTION]
    machine_count = (
        user_options.get("max_num_workers") or user_options.get("num_workers") or _ASSUMED_MACHINE_COUNT
    )
    job = replace(job, worker_count=job.worker_count or machine_count * _CORES_PER_MACHINE)
    return job, defaults, overrides


def _validate_options(job: Job, user_options: Mapping[str, Any]) -> None:
    if not find_spec("gcsfs"):
        raise UsageError("Dataflow requires the `gcp` extra: pip install '.[gcp]'")
    if missing_flags := [f"--{name}" for name in ("project", "region") if name not in user_options]:
        raise UsageError(f"Dataflow requires {' and '.join(missing_flags)} after `--`")
    if not user_options.keys() & _INSTALLATION_OPTIONS:
        raise UsageError(
            "Dataflow workers require this package: pass --sdk_container_image or --setup_file after `--`"
        )
    if job.output.is_local:
        raise UsageError(f"output {job.output} is a local path; Dataflow requires a URL such as gs://...")
    if not (job.output.scheme == "gs" or user_options.keys() & {"temp_location", "staging_location"}):
        raise UsageError("Dataflow requires --temp_location=gs://... after `--`")
