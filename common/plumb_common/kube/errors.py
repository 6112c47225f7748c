"""How calls to the API server fail."""

from http import HTTPStatus

import msgspec

from plumb_common.objects.meta import Wire


class CredentialsError(Exception):
    """Neither a kubeconfig nor a service account says how to reach a cluster."""


class _Cause(Wire):
    reason: str = ""


class _Details(Wire):
    causes: tuple[_Cause, ...] = ()


class Status(Wire):
    code: int = 0
    message: str = ""
    details: _Details = _Details()


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        causes: tuple[str, ...] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.message = message
        self.causes = causes
        self.retry_after = retry_after

    @staticmethod
    def from_response(code: int, body: bytes, retry_after: str) -> "ApiError":
        try:
            status = msgspec.json.decode(body, type=Status)
        except ValueError:  # Proxies and the flow-control filter answer in plain text.
            status = Status(message=body[:200].decode(errors="replace").strip())
        causes = tuple(cause.reason for cause in status.details.causes)
        delay = float(retry_after) if retry_after.isdecimal() else None
        return ApiError(code, status.message, causes, delay)

    @property
    def not_found(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def conflict(self) -> bool:
        return self.status == HTTPStatus.CONFLICT

    @property
    def forbidden(self) -> bool:
        return self.status == HTTPStatus.FORBIDDEN

    @property
    def passing(self) -> bool:
        """Whether the same call may succeed later."""
        return self.status in (0, HTTPStatus.TOO_MANY_REQUESTS) or self.status >= 500


class UnreachableError(ApiError):
    """No usable answer came. A write may or may not have taken effect."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)


class MissingCrdError(ApiError):
    def __init__(self, kind: str) -> None:
        super().__init__(0, f"the CRD of {kind} is not installed")


class NotLeaderError(ApiError):
    """A write was withheld because another replica may hold the lease by now."""

    def __init__(self) -> None:
        super().__init__(0, "this replica is not the leader")
