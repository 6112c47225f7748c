"""Waiting for a condition instead of for a time."""

import asyncio
import inspect
import time
from collections.abc import Callable
from pprint import pformat
from typing import Any

import aiohttp

from plumb_sandbox.errors import ApiError

_NOT_YET = (AssertionError, LookupError, ApiError, aiohttp.ClientError)


async def eventually(
    probe: Callable[[], Any],
    until: Callable[[Any], object] = bool,
    *,
    timeout: float = 120,
    what: str = "a condition",
) -> Any:
    """Call `probe` (plain or async) until its value satisfies `until`, and return that value.

    A failed assertion, a missing key and a failed request all mean "not yet".
    """
    deadline = time.monotonic() + timeout
    pause = 0.05
    while True:
        value = error = None
        try:
            value = probe()
            if inspect.isawaitable(value):
                value = await value
            if until(value):
                return value
        except _NOT_YET as caught:
            error = caught
        if time.monotonic() >= deadline:
            failure = f"; last error: {error!r}" if error else ""
            raise TimeoutError(
                f"waited {timeout:g}s for {what}{failure}; last value: {pformat(value)[:6000]}"
            ) from error
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.4)
