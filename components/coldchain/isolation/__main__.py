"""The child's side: it reads calls from its standard input, and writes log records and results to its output."""

import gc
import importlib
import json
import logging
import os
import queue
import sys
import threading
import traceback
from typing import Any, get_type_hints

from pydantic import validate_call
from pydantic_core import to_jsonable_python

from coldchain.isolation import RARE_COLLECTIONS, READY, kill_group
from coldchain_registry import errors
from coldchain_registry.shortages import reporting_shortages


def _serve() -> None:
    gc.set_threshold(RARE_COLLECTIONS)
    sys.stdout.flush()
    os.write(1, b"\n" + READY)
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not get among the events
    commands = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # and nothing that it starts may read our requests
    sys.modules.update(dict.fromkeys(sys.argv[1:]))  # type: ignore[arg-type]
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in commands:  # ends when the parent's end of the pipe closes, however the parent ended
            requests.put(line)
        kill_group(os.getpid())

    threading.Thread(target=listen, daemon=True).start()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            events.write(
                json.dumps({"logger": record.name, "level": record.levelno, "message": record.getMessage()}) + "\n"
            )

    ours = logging.getLogger("coldchain")
    ours.handlers, ours.propagate = [Forward()], False
    ours.setLevel(logging.DEBUG)
    while True:
        events.write(json.dumps(_answer(json.loads(requests.get()))) + "\n")


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        with reporting_shortages():
            function = getattr(importlib.import_module(request["module"]), request["name"])
            typed = validate_call(function) if get_type_hints(function) else function
            return {"result": to_jsonable_python(typed(*request["arguments"]))}
    except errors.ColdchainError as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return {"error": kind.__name__, "message": str(error)}
    except Exception:
        return {"error": "ChildRaised", "message": traceback.format_exc()}


if __name__ == "__main__":
    _serve()
