"""Who is calling: a named reviewer, a harness, or nobody that we know."""

import hmac
import re
import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request
from pydantic import SecretStr
from starlette.responses import RedirectResponse, Response

from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings
from eviction_planner.service.errors import Refusal
from eviction_planner.service.scope import EveryTask, Scope, fingerprint, machine_key
from eviction_planner.service.sessions import Sessions
from eviction_planner.store.database import Store

TOKEN_HEADER = "x-evict-token"
COOKIE = "evict_session"
CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key")
LOCAL_REVIEWER = "local-reviewer"
"""The name under which the holder of the printed sign-in link decides."""
_MAX_FORM_BYTES = 2**18
"""Room for a token, and for the edits that were posted when the session had ended."""
_PAGE_PATH = r"/(reviews|tasks|cuts)/[\w!~/-]+"


class Access:
    """The tokens of one service."""

    def __init__(self, settings: Settings, store: Store, *, loopback: bool) -> None:
        if not (loopback or settings.reviewer_tokens or settings.harness_tokens):
            raise InvalidSettings(
                "An address other than loopback needs tokens. "
                "Set EVICT_HARNESS_TOKENS__<NAME> or EVICT_REVIEWER_TOKENS__<NAME>, or the same in the TOML file."
            )
        self.sign_in_token = None if settings.reviewer_tokens else secrets.token_urlsafe(24)
        """Made up at start when no reviewer is configured."""
        self.open_to_harnesses = loopback and not settings.harness_tokens
        self._harnesses = _checked(settings.harness_tokens)
        self._reviewers = (
            {LOCAL_REVIEWER: self.sign_in_token} if self.sign_in_token else _checked(settings.reviewer_tokens)
        )
        self.sessions = Sessions(self._reviewers, store)
        if len({*self._harnesses.values(), *self._reviewers.values()}) < len(self._harnesses) + len(self._reviewers):
            raise InvalidSettings("Two names share a token. Give each reviewer and each harness its own.")
        if not all(re.fullmatch(r"[\w-]{1,40}", name, re.ASCII) for name in self._harnesses):
            raise InvalidSettings("A harness's name may hold up to 40 letters, digits, hyphens and underscores.")

    def reviewer(self, request: Request) -> str | None:
        if not hasattr(request.state, "reviewer"):
            by_token = _holder(self._reviewers, *_presented(request))
            request.state.reviewer = by_token or self.sessions.holder(request.cookies.get(COOKIE, ""))
        name: str | None = request.state.reviewer
        return name

    def harness(self, request: Request) -> Scope:
        """The caller's own tasks: those of its harness token and its provider credential together."""
        name = _holder(self._harnesses, *_presented(request))
        if name is None and not self.open_to_harnesses:
            raise Refusal(401, "harness_token_required", "Send a harness token in the X-Evict-Token header.")
        credentials = {value for value in _credentials(request) if not self.is_ours(value)}
        credentials.update(request.query_params.getlist("key"))  # where Gemini also takes it
        if not credentials:
            return Scope(name or "")
        key = self._harnesses[name].encode() if name else self._machine_key
        return Scope(f"{name or 'key'}.{fingerprint(credentials, key)}")

    def reader(self, request: Request) -> Scope:
        return EveryTask("") if self.reviewer(request) else self.harness(request)

    def is_ours(self, header_value: str) -> bool:
        token = _bare(header_value)
        return bool(_holder(self._harnesses, token) or _holder(self._reviewers, token))

    def sign_in(self, token: str, next_path: str, *, secure: bool, posts_again: bool = False) -> Response:
        """Only one of our own pages may come next. `posts_again` sends the form on to it, if that is a review."""
        name = _holder(self._reviewers, token.strip())
        if name is None:
            raise Refusal(401, "reviewer_token_required", "That is not a reviewer's token.")
        path = next_path if re.fullmatch(_PAGE_PATH, next_path, re.ASCII) else "/"
        reply = RedirectResponse(path, 307 if posts_again and path.startswith("/reviews/") else 303)
        # Lax, so that a review's link works from a chat or a mail. Nothing is decided by a GET.
        reply.set_cookie(COOKIE, self.sessions.start(name), httponly=True, samesite="lax", secure=secure)
        return reply

    @cached_property
    def _machine_key(self) -> bytes:
        return machine_key()


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def signed_in_reviewer(request: Request) -> str:
    """The reviewer's name, from a bearer token or the sign-in cookie."""
    name = access_of(request).reviewer(request)
    if name is None:
        raise Refusal(
            401,
            "reviewer_token_required",
            "This needs a reviewer: send a reviewer's token, or open the sign-in link that `evict serve` printed.",
        )
    return name


async def _harness(request: Request) -> Scope:
    return access_of(request).harness(request)


async def _reader(request: Request) -> Scope:
    return access_of(request).reader(request)


Reviewer = Annotated[str, Depends(signed_in_reviewer)]
Harness = Annotated[Scope, Depends(_harness)]
Reader = Annotated[Scope, Depends(_reader)]
"""A harness, for its own tasks, or a reviewer, for all."""

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
async def sign_in_by_link(request: Request, token: str = "") -> Response:
    return access_of(request).sign_in(token, "/", secure=_over_https(request))


@router.post("/sign-in")
async def sign_in_by_form(request: Request) -> Response:
    form = request.state.sign_in_form = dict(parse_qsl((await strangers_body(request)).decode("latin-1")))
    token, next_path = form.get("token", ""), form.get("next", "/")
    return access_of(request).sign_in(token, next_path, secure=_over_https(request), posts_again="entered" in form)


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    access_of(request).sessions.end(request.cookies.get(COOKIE, ""))
    reply = RedirectResponse("/", 303)
    reply.delete_cookie(COOKIE)
    return reply


async def strangers_body(request: Request) -> bytes:
    """A stranger does not get the limit that is meant for histories."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise Refusal(413, "body_too_large", "That is too long for a token.")
    return body


def _over_https(request: Request) -> bool:
    return "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))


def _checked(tokens: Mapping[str, SecretStr]) -> dict[str, str]:
    for name, token in tokens.items():
        if not re.fullmatch(r"[!-~]{16,}", token.get_secret_value()):
            raise InvalidSettings(f"The token of {name!r} must be at least 16 ASCII characters, with no spaces.")
    return {name: token.get_secret_value() for name, token in tokens.items()}


def _holder(tokens: Mapping[str, str], *presented: str) -> str | None:
    holders = [
        name
        for name, token in tokens.items()
        for value in presented
        if hmac.compare_digest(token.encode(), value.encode())
    ]
    return holders[0] if holders else None


def _bare(header_value: str) -> str:
    scheme, _, token = header_value.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else header_value


def _credentials(request: Request) -> list[str]:
    return [_bare(value) for name, value in request.headers.items() if name in CREDENTIAL_HEADERS and _bare(value)]


def _presented(request: Request) -> list[str]:
    return [request.headers.get(TOKEN_HEADER, ""), *_credentials(request)]
