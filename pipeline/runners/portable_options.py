"""Default options for how Spark, Flink and other job servers start Python workers."""

import json
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from combo_beam.pipeline.worker.resources import count_usable_cores

_ENVIRONMENT_OPTIONS = (
    "environment_type",
    "environment_config",
    "environment_options",
    "sdk_container_image",
)


def get_worker_defaults(user_options: Mapping[str, Any], is_remote: bool) -> dict[str, object]:
    """Returns the default Beam options for the SDK workers.

    Args:
        user_options: The Beam options that the user set, keyed by name.
        is_remote: Whether the workers run on other machines.
    """
    defaults: dict[str, object] = {
        # Beam's default is one Python process for a whole executor; 0 means one per core, minus one.
        "sdk_worker_parallelism": 0 if is_remote else count_usable_cores(),
        # Otherwise each task would start a new process, and load the model again.
        "environment_cache_millis": 600_000,
    }
    # Beam's default container image does not include this package.
    if not user_options.keys() & _ENVIRONMENT_OPTIONS and user_options.get("job_endpoint") != "embed":
        worker_script = Path(sysconfig.get_path("scripts"), "combo-beam-worker")
        defaults |= {
            "environment_type": "PROCESS",
            "environment_config": json.dumps({"command": str(worker_script)}),
        }
    return defaults
