"""`combo-beam-worker`: starts a Beam SDK worker in this Python environment, for `--environment_type=PROCESS`.

Beam's equivalent launcher is a Go program that is only distributed in its container images.
"""

import argparse
import os
import threading
import time

from combo_beam.pipeline.worker.subprocesses import SINGLE_THREAD_ENVIRONMENT


def main() -> None:
    """Fetches the worker's configuration from the provisioning service, and runs the SDK worker."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT | dict(os.environ))
    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format, text_format

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--id", required=True)
    parser.add_argument("--provision_endpoint", required=True)
    arguments, _ = parser.parse_known_args()
    with grpc.insecure_channel(arguments.provision_endpoint) as channel:
        service = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        provision_info = service.GetProvisionInfo(request, metadata=[("worker_id", arguments.id)]).info
    os.environ.update(
        WORKER_ID=arguments.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(provision_info.pipeline_options),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(provision_info.logging_endpoint),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(provision_info.control_endpoint),
        RUNNER_CAPABILITIES=" ".join(provision_info.runner_capabilities),
    )
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    sdk_worker_main.main([])


def _exit_with_parent(parent_pid: int) -> None:
    """Exits when the parent process does. Beam's worker would continue after its executor is killed."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)
