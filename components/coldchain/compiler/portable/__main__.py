"""Runs in the training environment, and answers one request on each line of its standard input."""

import json
import os

from .messages import decode, encode


def _serve() -> None:
    answers, requests = os.fdopen(os.dup(1), "w", buffering=1), os.fdopen(os.dup(0))
    os.dup2(2, 1)  # whatever the model's code prints must not get among the answers
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    from .training import Training

    training = Training()
    for line in requests:
        name, *arguments = decode(json.loads(line))
        try:
            answer = {"result": encode(getattr(training, name)(*arguments))}
        except (Exception, SystemExit) as error:  # the model's own code runs here, and may raise anything
            answer = {"error": type(error).__name__, "message": str(getattr(error, "message", None) or error)}
        answers.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    _serve()
