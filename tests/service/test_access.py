"""Safe by default."""

import json
from http.client import HTTPConnection

import pytest

from eviction_planner.schemas.errors import InvalidSettings
from support.service import OPENING, PATHS, long_history, request

REVIEWERS = {"reviewer-a": "reviewer-a-0123456789", "reviewer-b": "reviewer-b-0123456789"}
HARNESSES = {"billing": "billing-0123456789abcdef"}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def open_review(service, headers=None):
    body = {"model": "gpt-4o", "task_id": "run", "messages": long_history()}
    return service.http.post("/v1/fit", json=body, headers=headers).json()["error"]["review_id"]


@pytest.mark.parametrize("harnesses", [{}, HARNESSES])
def test_only_a_named_reviewer_decides_and_only_once(start, harnesses):
    service = start(review=True, reviewer_tokens=REVIEWERS, harness_tokens=harnesses)
    agent = bearer(HARNESSES["billing"])
    path = f"/v1/reviews/{open_review(service, agent)}"
    for action in ("approve", "reject", "preview"):
        for headers in ({}, agent, bearer("reviewer-a"), {"cookie": "evict_session="}):
            assert service.http.post(f"{path}/{action}", json={}, headers=headers).status_code == 401

    first = service.http.post(f"{path}/approve", json={"note": "Fine."}, headers=bearer(REVIEWERS["reviewer-b"]))
    second = service.http.post(f"{path}/reject", json={}, headers=bearer(REVIEWERS["reviewer-a"]))
    assert first.json()["review"]["decision"]["reviewer"] == "reviewer-b"
    assert (second.status_code, second.json()["error"]["code"]) == (409, "already_decided")


def test_the_sign_in_link_sets_a_cookie_that_scripts_cannot_read_and_that_is_not_the_token(start):
    service = start(review=True)
    review_id, token = open_review(service), service.app.state.access.sign_in_token
    assert service.http.get("/sign-in", params={"token": "a guess"}).status_code == 401

    cookie = service.http.get("/sign-in", params={"token": token}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert token not in cookie
    assert service.http.post(f"/v1/reviews/{review_id}/approve", json={}).json()["status"] == "approved"

    service.http.post("/sign-out")
    assert service.http.get("/v1/tasks").status_code == 401


def test_a_named_reviewer_signs_in_by_form_once_for_every_replica(start):
    first, second = start(reviewer_tokens=REVIEWERS), start(reviewer_tokens=REVIEWERS)
    assert first.app.state.access.sign_in_token is None
    second.http.cookies = first.http.post("/sign-in", data={"token": REVIEWERS["reviewer-a"]}).cookies
    assert second.http.get("/v1/tasks").status_code == 200


def test_signing_in_leads_on_to_one_of_our_pages_and_nowhere_else(start):
    service = start(reviewer_tokens=REVIEWERS)
    for wanted, reached in {"/reviews/abc": "/reviews/abc", "//other.test": "/", "/reviews/../v1/x": "/"}.items():
        reply = service.http.post("/sign-in", data={"token": REVIEWERS["reviewer-a"], "next": wanted})
        assert reply.headers["location"] == reached
    assert service.http.post("/sign-in", data={"token": "x" * 300_000}).status_code == 413


def test_with_harness_tokens_nothing_but_the_health_check_serves_a_stranger(start, provider):
    service = start(harness_tokens=HARNESSES)
    for headers in ({}, bearer("provider-key"), {"x-evict-token": HARNESSES["billing"][:-1]}):
        replies = [
            service.call("chat", [OPENING], headers=headers),
            service.http.post("/v1/fit", content=b"{", headers=headers),
            *(service.http.get(path, headers=headers) for path in ("/v1/models", "/metrics", "/v1/cuts?task_id=run")),
        ]
        assert {reply.status_code for reply in replies} == {401}
    assert service.http.get("/healthz").json() == {"status": "ok"}
    assert not provider.requests


def test_the_providers_credential_goes_upstream_and_ours_never_do(start, provider):
    service = start(harness_tokens=HARNESSES, reviewer_tokens=REVIEWERS)
    token = HARNESSES["billing"]
    theirs = {"authorization": "Bearer provider-key", "cookie": "a=1; evict_session=abc; b=2"}
    service.call("chat", [OPENING], headers=theirs | {"x-evict-token": token, "x-api-key": REVIEWERS["reviewer-a"]})
    service.call("chat", [OPENING], headers=bearer(token) | {"cookie": "evict_session=abc"})

    first, second = (received.headers for received in provider.requests)
    assert (first["authorization"], first["cookie"]) == ("Bearer provider-key", "a=1; b=2")
    assert not {"x-evict-token", "x-api-key"} & first.keys()
    assert not {"authorization", "cookie"} & second.keys()


def test_beyond_loopback_reviewer_tokens_alone_open_nothing_to_harnesses(start):
    service = start(loopback=False, reviewer_tokens=REVIEWERS)
    assert service.call("chat", [OPENING]).status_code == 401
    assert service.call("chat", [OPENING], headers=bearer(REVIEWERS["reviewer-a"])).status_code == 401


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loopback": False}, "needs tokens"),
        ({"harness_tokens": {"billing": "secret"}}, "at least 16"),
        ({"harness_tokens": {"a~b": "secret-0123456789"}}, "name"),
        ({"harness_tokens": {"a": "secret-0123456789"}, "reviewer_tokens": {"b": "secret-0123456789"}}, "share"),
        ({"upstream": "127.0.0.1:1"}, "root URL"),
        ({"upstream": "http://user:secret@127.0.0.1:1"}, "root URL"),
    ],
)
def test_unsafe_settings_are_refused_at_start_without_quoting_a_secret(start, settings, cause):
    with pytest.raises(InvalidSettings, match=cause) as raised:
        start(**settings)
    assert "secret" not in str(raised.value)


def test_a_foreign_host_header_is_refused(start):
    service = start(allowed_hosts=["Evict.test"], review_url="https://reviews.test")
    hosts = {"localhost:1": 200, "[::1]:1": 200, "evict.test": 200, "reviews.test": 200}
    hosts |= {"other.test": 400, "localhost.other.test": 400, "[": 400, "": 400}
    assert {host: service.http.get("/healthz", headers={"host": host}).status_code for host in hosts} == hosts


def test_another_site_may_link_to_us_and_nothing_more(service, provider):
    for headers in (
        {"origin": "https://other.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site", "sec-fetch-mode": "navigate"},
    ):
        assert service.call("chat", [OPENING], headers=headers).json()["error"]["code"] == "cross_site"
    link = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
    assert service.http.get("/healthz", headers=link).status_code == 200
    assert service.http.get("/v1/models", headers=link | {"sec-fetch-mode": "cors"}).status_code == 403
    assert not provider.requests
    assert service.call("chat", [OPENING], headers={"origin": service.url}).status_code == 200


def test_every_reply_carries_the_content_security_policy(service):
    for path in ("/healthz", "/v1/tasks", "/v1/models"):
        assert service.http.get(path).headers["content-security-policy"].startswith("default-src 'none'")


@pytest.mark.parametrize("path", ["/v1/fit", PATHS["chat"]])
def test_a_body_past_the_size_limit_is_refused_before_it_is_sent_or_as_it_arrives(start, path):
    service = start(max_body_megabytes=1)
    connection = HTTPConnection(service.url.removeprefix("http://"), timeout=20)
    connection.request("POST", path, headers={"content-length": str(2**20 + 1)})
    assert connection.getresponse().status == 413
    connection.close()
    chunked = service.http.post(path, content=iter([b" " * 2**19] * 3), headers={"content-type": "application/json"})
    assert chunked.json()["error"]["code"] == "body_too_large"


@pytest.mark.parametrize("path", ["/v1/fit", PATHS["chat"]])
@pytest.mark.parametrize("text", ["plain", "half \ud83d"], ids=["plain", "surrogate"])
def test_a_body_past_the_depth_limit_is_refused(service, path, text):
    def post(depth):
        body = json.dumps(request("chat", [OPENING], task_id="run", note=text, deep="?"))
        content = body.replace('"?"', "[" * depth + "]" * depth)
        return service.http.post(path, content=content, headers={"content-type": "application/json"})

    assert post(199).status_code == 200
    for depth in (202, 1_000_000):
        assert "200 levels deep" in post(depth).json()["error"]["message"]
