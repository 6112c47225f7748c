"""AdmissionReview, as the API server sends it and expects it back."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from plumb_common.objects.meta import Record, Wire

_NULL = msgspec.Raw(b"null")


class MalformedReviewError(ValueError):
    """The body is not an AdmissionReview. The message names the cause."""


class GroupResource(Wire):
    group: str = ""
    resource: str = ""


class Request(Wire):
    """The objects stay undecoded until it is known that they matter."""

    uid: str = ""
    resource: GroupResource = GroupResource()
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    operation: str = "CREATE"
    dry_run: bool | None = None
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL

    @property
    def stored_object(self) -> msgspec.Raw | None:
        return None if self.old_object == _NULL else self.old_object


class _Review(Wire):
    request: Request


class Verdict(Record):
    patch: Sequence[Mapping[str, Any]] | msgspec.Raw = ()
    warnings: Sequence[str] = ()
    refusal: str = ""
    # Why the object is admitted without a review.
    error: str = ""


UNCHANGED = Verdict()

_decode = msgspec.json.Decoder(_Review).decode
_encode = msgspec.json.Encoder().encode


def decode_request(body: bytes) -> Request:
    try:
        return _decode(body).request
    except RecursionError as error:
        raise MalformedReviewError("malformed JSON: nested too deeply") from error
    except msgspec.ValidationError as error:
        raise MalformedReviewError(f"not an AdmissionReview: {error}") from error
    except ValueError as error:
        cause = "unexpected end of JSON input" if "truncated" in str(error) else str(error)
        raise MalformedReviewError(f"malformed JSON: {cause}") from error


def encode_response(uid: str, verdict: Verdict) -> bytes:
    response: dict[str, Any] = {"uid": uid, "allowed": not verdict.refusal}
    if verdict.refusal:
        response["status"] = {
            "status": "Failure",
            "code": HTTPStatus.UNPROCESSABLE_ENTITY,
            "reason": "Invalid",
            "message": verdict.refusal,
        }
    elif verdict.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = _encode(verdict.patch)
    elif verdict.error:
        response["status"] = {"message": verdict.error}
    if verdict.warnings:
        response["warnings"] = verdict.warnings
    return _encode(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )
