"""Injects the faults that the TEST_* variables select into every process that has this on PYTHONPATH."""

import os
import signal
import sys
import time
from pathlib import Path

if crash_trigger := os.environ.get("TEST_POISON"):
    from combo_beam.model.annotator import Annotator

    annotate_without_crash = Annotator.annotate

    def annotate_or_crash(self, records):
        if any(crash_trigger in record.text for record in records):
            os.kill(os.getpid(), signal.SIGKILL)
        return annotate_without_crash(self, records)

    Annotator.annotate = annotate_or_crash

if hang_trigger := os.environ.get("TEST_HANG"):
    from combo_beam.model.annotator import Annotator

    annotate_without_hang = Annotator.annotate

    def annotate_or_hang(self, records):
        """If TEST_HANG_FLAG is set, only the process that creates that file hangs."""
        flag_path = os.environ.get("TEST_HANG_FLAG")
        if any(hang_trigger in record.text for record in records) and not (
            flag_path and Path(flag_path).exists()
        ):
            if flag_path:
                Path(flag_path).touch()
            time.sleep(3600)
        return annotate_without_hang(self, records)

    Annotator.annotate = annotate_or_hang

if os.environ.get("TEST_NO_PANDAS"):

    class PandasBlocker:
        def find_spec(self, name, *_):
            if name == "pandas":
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, PandasBlocker())

if socket_log_path := os.environ.get("TEST_SOCKET_LOG"):

    def log_socket_event(event, arguments):
        if event in ("socket.bind", "socket.connect", "socket.sendto", "socket.getaddrinfo"):
            with open(socket_log_path, "a") as file:  # noqa: PTH123
                print(event, arguments[0] if event == "socket.getaddrinfo" else arguments[1], file=file)

    sys.addaudithook(log_socket_event)
