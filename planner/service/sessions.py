"""What a browser holds in place of a reviewer's token. Any replica can check it, and signing out ends it on all."""

import hmac
import re
import secrets
import time
from collections.abc import Mapping

from eviction_planner.store.database import Store

_LIFE_SECONDS = 30 * 86_400
_COOKIE = re.compile(r"(([0-9a-f]{32})\.([0-9]{1,12}))\.([0-9a-f]{64})")


class Sessions:
    def __init__(self, tokens: Mapping[str, str], store: Store) -> None:
        self._tokens, self._store = tokens, store

    def start(self, name: str) -> str:
        claim = f"{secrets.token_hex(16)}.{int(time.time()) + _LIFE_SECONDS}"
        return f"{claim}.{_signature(self._tokens[name], claim)}"

    def holder(self, cookie: str) -> str | None:
        """Only a cookie that we signed costs a read of the store."""
        if not (match := _COOKIE.fullmatch(cookie)):
            return None
        claim, session_id, expires_at, signature = match.groups()
        for name, token in self._tokens.items():
            if hmac.compare_digest(_signature(token, claim), signature) and time.time() < int(expires_at):
                return None if self._store.is_signed_out(session_id) else name
        return None

    def end(self, cookie: str) -> None:
        if self.holder(cookie):
            session_id, expires_at, _ = cookie.split(".")
            self._store.sign_out(session_id, int(expires_at))


def _signature(token: str, claim: str) -> str:
    return hmac.new(token.encode(), f"evict session {claim}".encode(), "sha256").hexdigest()
