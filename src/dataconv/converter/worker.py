"""A worker process: it runs the pickled calls that arrive on its standard input."""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import queue
import threading
import traceback
from typing import IO


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little"))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    head = pipe.read(8)
    message = pipe.read(size := int.from_bytes(head, "little"))
    if len(head) < 8 or len(message) < size:
        raise EOFError
    return message


def import_all(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)


def serve() -> None:
    # A reader's own input and printing must stay out of the pipes.
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Samples are many small objects that all die with their part.
    gc.set_threshold(50_000)
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes however the parent dies, so no worker outlives it.
        try:
            while True:
                waiting.put(receive(calls))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            send(results, run_call(waiting.get()))
        except OSError:
            os._exit(0)


def run_call(call: bytes) -> bytes:
    """A pickled call's result and error, pickled."""
    try:
        function, args, kwargs = pickle.loads(call)
        return pickle.dumps((function(*args, **kwargs), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        error.add_note("In a worker:\n" + traceback.format_exc())
        try:
            pickle.loads(message := pickle.dumps((None, error)))
        except Exception:
            message = pickle.dumps((None, RuntimeError(traceback.format_exc())))
        return message
