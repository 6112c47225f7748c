"""A rate limit that is told the time."""


class TokenBucket:
    """Allows `burst` actions at once and `rate` a second after that; a rate <= 0 is unlimited."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = max(burst, 1.0)
        self._tokens = self._burst
        self._counted_at = 0.0

    def delay(self, now: float) -> float:
        """Return the seconds until a token is free."""
        if self._rate <= 0:
            return 0.0
        earned = max(now - self._counted_at, 0.0) * self._rate
        self._tokens = min(self._burst, self._tokens + earned)
        self._counted_at = now
        return max(1 - self._tokens, 0.0) / self._rate

    def reserve(self, now: float) -> float:
        """Take a token, on credit if need be, and return the seconds to wait before using it."""
        delay = self.delay(now)
        self._tokens -= 1
        return delay
