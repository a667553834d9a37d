"""The rules of AWS that moto does not keep, put in front of its server."""

import json

from moto.server import DomainDispatcherApplication
from werkzeug import Request, Response


def in_front(monkeypatch, rule):
    """Let `rule(request)` answer in moto's place. Where it returns None, moto answers."""
    serve = DomainDispatcherApplication.__call__

    def served(self, environ, start_response):
        request = Request(environ)
        if (answer := rule(request)) is None:
            return serve(self, environ, start_response)
        request.get_data()
        return answer(environ, start_response)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", served)


def kms_operation(request):
    return request.headers.get("X-Amz-Target", "").partition(".")[2]


def kms_error(code, status=400):
    return Response(json.dumps({"__type": code, "message": "No."}), status, mimetype="application/x-amz-json-1.1")
