"""Password checks, and signed tokens for session cookies and digest links.

Tokens are not stored; only their revocations are. Opening a link changes no state.
"""

import asyncio
import hmac
import secrets
import time
import unicodedata
from functools import cached_property
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer

from bayesfilter.installation import Installation

OPERATOR_SESSION_SECONDS = 12 * 3600
_REVOKE_ALL_MARKER = "everyone"
_MAX_CLOCK_SKEW_SECONDS = 3600
_MIN_REVOCATION_SECONDS = 400 * 86400  # link_lifetime may have been longer when a link was issued
_MAX_BURST_ATTEMPTS = 10
_SECONDS_PER_ATTEMPT = 2.0
_MAX_DELAY_SECONDS = 20.0
_MAX_KNOWN_CLIENTS = 100


class Session(NamedTuple):
    """An authenticated operator or recipient. A token holds these fields as a list, so their order is fixed."""

    mailbox: str | None
    """None for the operator."""
    expires_at: float
    csrf_token: str
    """Also the session's id."""
    issued_at: float = 0.0

    @property
    def is_operator(self) -> bool:
        """Whether this is the operator's session."""
        return self.mailbox is None


class TooManyFailuresError(Exception):
    """The rate limit for password attempts was exceeded."""


def is_same_secret(actual: str, expected: str) -> bool:
    """Compare `actual` with `expected` in constant time, after Unicode normalization."""
    return hmac.compare_digest(_encode_secret(actual), _encode_secret(expected))


def _encode_secret(secret: str) -> bytes:
    return unicodedata.normalize("NFC", secret).encode(errors="replace")


class _RateLimiter:
    """A token bucket whose callers wait for their token."""

    def __init__(self) -> None:
        self._full_at = 0.0

    async def acquire(self) -> bool:
        """Take a token and return whether that required waiting. Raises TooManyFailuresError if too many wait."""
        now = time.monotonic()
        full_at = max(self._full_at, now) + _SECONDS_PER_ATTEMPT
        delay_seconds = full_at - now - _MAX_BURST_ATTEMPTS * _SECONDS_PER_ATTEMPT
        if delay_seconds > _MAX_DELAY_SECONDS:
            raise TooManyFailuresError
        self._full_at = full_at
        if delay_seconds > 0:
            await asyncio.sleep(delay_seconds)
        return delay_seconds > 0

    def release(self) -> None:
        """Return a token to the bucket."""
        self._full_at -= _SECONDS_PER_ATTEMPT


class Authenticator:
    """Verifies the operator's password, and issues, verifies and revokes tokens."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        password = installation.settings.http_password
        self._password = password.get_secret_value() if password else ""
        self._shared_limiter = _RateLimiter()
        self._limiters_by_client: dict[str, _RateLimiter] = {}

    @cached_property
    def _signing_key(self) -> str:
        return self._installation.quarantine.credentials.get_signing_key()

    def _create_session_signer(self, *, is_operator: bool) -> URLSafeSerializer:
        # The password is part of the salt, so changing it invalidates the operator's sessions.
        return URLSafeSerializer(self._signing_key, salt=f"operator {self._password}" if is_operator else "recipient")

    async def verify_password(self, attempt: str, client: str) -> bool:
        """Return whether `attempt` is http_password. Raises TooManyFailuresError for a rate-limited failure.

        Clients share one rate limit, since a proxy may hide the address `client` or let it be forged. Attempts over
        the limit are delayed, which slows guessing without a lockout. A `client` that has authenticated before has a
        separate limit.
        """
        limiter = self._limiters_by_client.get(client, self._shared_limiter)
        was_delayed = await limiter.acquire()
        if self._password and is_same_secret(attempt, self._password):
            limiter.release()
            if len(self._limiters_by_client) < _MAX_KNOWN_CLIENTS:
                self._limiters_by_client.setdefault(client, _RateLimiter())
            return True
        if was_delayed:
            raise TooManyFailuresError
        return False

    def issue_token(self, mailbox: str | None, lifetime_seconds: float) -> str:
        """Return a token that is valid for `lifetime_seconds`, for `mailbox` or, if that is None, the operator."""
        signer = self._create_session_signer(is_operator=mailbox is None)
        now = time.time()
        session = Session(
            mailbox, expires_at=int(now + lifetime_seconds), csrf_token=secrets.token_hex(12), issued_at=now
        )
        return signer.dumps(list(session))

    def verify_token(self, token: str) -> Session | None:
        """Return the session in `token`, or None if it is empty, invalid, expired or revoked."""
        if not token:
            return None
        for is_operator in (False, True):
            try:
                session = Session(*self._create_session_signer(is_operator=is_operator).loads(token))
            except BadData:
                continue
            if session.is_operator == is_operator and session.expires_at > time.time():
                return None if self._is_revoked(session) else session
        return None

    def _is_revoked(self, session: Session) -> bool:
        credentials = self._installation.quarantine.credentials
        markers = [_REVOKE_ALL_MARKER]
        if not session.is_operator:
            markers.append(f"mailbox {session.mailbox}")
        revoked_at = credentials.get_latest_marker_time(markers)
        signed_out_at = credentials.get_latest_marker_time([f"session {session.csrf_token}"])
        return bool(signed_out_at or (revoked_at and revoked_at >= session.issued_at))

    def create_notice_signer(self, session: Session) -> URLSafeSerializer:
        """Return the serializer for notice cookies, which are valid only within `session`."""
        return URLSafeSerializer(self._signing_key, salt=f"notice {session.csrf_token}")

    def sign_out(self, session: Session) -> None:
        """Revoke `session`. A recipient's link is the same token, so it is revoked too."""
        retention_seconds = session.expires_at - time.time() + _MAX_CLOCK_SKEW_SECONDS
        self._installation.quarantine.credentials.set_marker(f"session {session.csrf_token}", retention_seconds)

    def revoke(self, mailbox: str | None) -> None:
        """Revoke all existing links and sessions of `mailbox` or, if that is None, of everyone."""
        marker = _REVOKE_ALL_MARKER if mailbox is None else f"mailbox {mailbox}"
        retention_seconds = max(_MIN_REVOCATION_SECONDS, self._installation.settings.link_lifetime)
        self._installation.quarantine.credentials.set_marker(marker, retention_seconds)
