"""The rules of AWS that moto does not keep, put in front of its server."""

import json
from fnmatch import fnmatchcase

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


def s3_error(code, status):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status, mimetype="application/xml")


def needed(request):
    """The IAM action and resource of a request, in the words of the documented policies."""
    if operation := kms_operation(request):
        return f"kms:{operation}", "SIGNING_KEY_ARN"
    if not (key := request.path.lstrip("/").partition("/")[2]):
        return "s3:ListBucketMultipartUploads" if "uploads" in request.args else "s3:ListBucket", "arn:aws:s3:::models"
    deleting = "s3:AbortMultipartUpload" if "uploadId" in request.args else "s3:DeleteObject"
    action = {"PUT": "s3:PutObject", "POST": "s3:PutObject", "DELETE": deleting}.get(request.method, "s3:GetObject")
    return action, f"arn:aws:s3:::models/{key}"


def allowing(monkeypatch):
    """Deny every request but those that the returned set of (action, resource pattern) allows at that moment."""
    grants = set()

    def rule(request):
        action, resource = needed(request)
        if any(action == granted and fnmatchcase(resource, pattern) for granted, pattern in grants):
            return None
        return kms_error("AccessDeniedException") if kms_operation(request) else s3_error("AccessDenied", 403)

    in_front(monkeypatch, rule)
    return grants
