"""What the sandbox raises."""


class SandboxError(Exception):
    """The sandbox cannot go on; the message says why and what to do."""


class ApiError(Exception):
    """The API server, or Prometheus, refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message
