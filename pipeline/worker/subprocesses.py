"""Worker processes that communicate with their parent over pipes, and exit when it does.

`multiprocessing` would re-import the user's main script in each worker, or fork a multithreaded parent.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from combo_beam.corpus.errors import describe_error
from combo_beam.corpus.heartbeat import send_heartbeat, set_heartbeat_listener

# Ctrl-C sends SIGINT to the whole process group. Workers ignore it, so that the parent controls shutdown.
_BOOTSTRAP_CODE = (
    "import pickle, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "sys.path[:] = sys.argv[1:]; "
    "from combo_beam.pipeline.worker.subprocesses import _run_worker; _run_worker()"
)
SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
# glibc would return each batch's arrays to the system, and fault them in again for the next.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
_POLL_SECONDS = 0.5
MIN_STARTUP_TIMEOUT_SECONDS = 30
"""Imports send no heartbeat, so this is the minimum timeout for the first message of a process."""


@dataclass(frozen=True)
class WorkerExited:
    """The last message of a worker that died, timed out or sent a message that cannot be unpickled."""

    reason: str


class _Heartbeat:
    pass


@dataclass(frozen=True)
class _PipeClosed:
    problem: str | None


class ParentConnection:
    """A worker's end of the `incoming` and `outgoing` pipes. The process exits when either closes."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._outgoing = outgoing
        self._lock = threading.Lock()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._read_messages, args=[incoming], daemon=True).start()

    def receive(self) -> Any:
        """Blocks until the parent sends a message, and returns it."""
        return self._inbox.get()

    def send(self, message: Any) -> None:
        """Sends the picklable `message` to the parent. It is thread-safe."""
        data = pickle.dumps(message)
        try:
            with self._lock:
                self._outgoing.write(data)
                self._outgoing.flush()
        except BrokenPipeError:
            os._exit(1)

    def _read_messages(self, incoming: IO[bytes]) -> None:
        if problem := _forward_messages(incoming, self._inbox.put):
            # This is not logged, because a worker disables logging.
            sys.stderr.write(f"{problem}\n")
        os._exit(1)


class Worker:
    """The parent's handle on one process. Create it with `Supervisor.start_worker`."""

    def __init__(self, inbox: "queue.SimpleQueue[tuple[Worker, Any]]") -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP_CODE, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_MALLOC_ENVIRONMENT | SINGLE_THREAD_ENVIRONMENT | dict(os.environ),
        )
        # A stopped worker does not read, so writing in the caller's thread could block it forever.
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._write_messages, args=[self._process.stdin], daemon=True).start()
        threading.Thread(target=self._read_messages, args=[inbox], daemon=True).start()

    def send(self, message: Any) -> None:
        """Queues the picklable `message` for the worker, without blocking."""
        self._outbox.put(pickle.dumps(message))

    def kill(self) -> str:
        """Kills the process if it is still running, and returns a description of its exit status."""
        self._process.kill()
        self._outbox.put(None)
        return_code = self._process.wait()
        if return_code < 0:
            return f"the worker process died (signal {-return_code})"
        return f"the worker process exited (status {return_code})"

    def _write_messages(self, pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError), pipe:  # The listener reports the exit.
            for data in iter(self._outbox.get, None):
                pipe.write(data)
                pipe.flush()

    def _read_messages(self, inbox: "queue.SimpleQueue[tuple[Worker, Any]]") -> None:
        problem = _forward_messages(self._process.stdout, lambda message: inbox.put((self, message)))
        inbox.put((self, _PipeClosed(problem)))


class Supervisor:
    """Starts workers, receives their messages, and kills each that is silent for `timeout_seconds`.

    Leaving the context kills all workers.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._inbox: queue.SimpleQueue[tuple[Worker, Any]] = queue.SimpleQueue()
        self._remaining_seconds: dict[Worker, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in list(self._remaining_seconds):
            self.stop_worker(worker)

    def start_worker(self, main: Callable[..., None], *arguments: Any) -> Worker:
        """Runs `main(parent_connection, *arguments)` in a new process, and returns its handle.

        `main` and `arguments` must be picklable.
        """
        worker = Worker(self._inbox)
        self._remaining_seconds[worker] = max(self._timeout_seconds, MIN_STARTUP_TIMEOUT_SECONDS)
        worker.send((main, arguments))
        return worker

    def stop_worker(self, worker: Worker) -> str:
        """Kills `worker`, discards its later messages, and returns a description of its exit status."""
        del self._remaining_seconds[worker]
        return worker.kill()

    def receive(self) -> tuple[Worker, Any]:
        """Blocks until a worker sends a message, and returns the worker and the message.

        If the message is `WorkerExited`, the worker has already been stopped.
        """
        while True:
            send_heartbeat()  # A supervisor that is itself a worker is not hung while it waits.
            worker, message = self._poll_inbox()
            if worker in self._remaining_seconds:
                self._remaining_seconds[worker] = self._timeout_seconds
                if isinstance(message, _PipeClosed):
                    exit_reason = self.stop_worker(worker)
                    return worker, WorkerExited(message.problem or exit_reason)
                if not isinstance(message, _Heartbeat):
                    return worker, message
            for worker, remaining_seconds in self._remaining_seconds.items():
                if remaining_seconds <= 0 and self._inbox.empty():
                    self.stop_worker(worker)
                    reason = (
                        f"the worker made no progress for {self._timeout_seconds:g} s (see --worker-timeout)"
                    )
                    return worker, WorkerExited(reason)

    def _poll_inbox(self) -> tuple[Any, Any]:
        start_time = time.monotonic()
        try:
            return self._inbox.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None, None
        finally:
            # The cap excludes time in which the whole process group was suspended, as by Ctrl-Z.
            elapsed_seconds = min(time.monotonic() - start_time, 2 * _POLL_SECONDS)
            for worker in self._remaining_seconds:
                self._remaining_seconds[worker] -= elapsed_seconds


def _forward_messages(pipe: Any, deliver: Callable[[Any], None]) -> str | None:
    """Delivers messages until `pipe` closes. Returns an error message if unpickling fails, else None."""
    with pipe:
        try:
            while True:
                deliver(pickle.load(pipe))
        except EOFError:
            return None
        except Exception as error:
            if isinstance(error, pickle.UnpicklingError) and "truncated" in str(error):
                return None  # The sender exited in the middle of a message.
            return f"a message between processes cannot be unpickled: {describe_error(error)}"


def _run_worker() -> None:
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Library output on stdout would corrupt the message stream.
    try:
        main, arguments = pickle.load(incoming)
    except EOFError:
        return
    parent = ParentConnection(incoming, outgoing)
    set_heartbeat_listener(lambda: parent.send(_Heartbeat()))
    main(parent, *arguments)
