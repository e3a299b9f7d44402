"""Refused credentials must not lock the account, and an expired token must not look like them."""

import itertools
import signal

import pytest

from support import holds_for, wait_for
from support.endpoint import Endpoint, Reply, json_reply, page_reply

QUICK = {"backoff_base": "10ms", "backoff_cap": "50ms", "breaker_cooldown": "50ms", "breaker_cooldown_max": "200ms"}
SOAP_FAULT = Reply(500, "<s:Envelope><s:Body><s:Fault>Wrong password</s:Fault></s:Body></s:Envelope>")


@pytest.fixture
def endpoint(outboxd):
    with Endpoint() as server:
        outboxd.transport(plugin="http", url=f"{server.url}/send")
        yield server


def use_login(outboxd, endpoint, serve):
    """Tokens are 1, 2 and so on. `serve` answers a send, given its token."""
    tokens = itertools.count(1)
    outboxd.transport(login_url=f"{endpoint.url}/login", **{"header.Authorization": "{token}"})
    endpoint.respond = lambda request: (
        json_reply({"access_token": str(next(tokens))}) if request.target == "/login"
        else serve(request, int(request.headers["Authorization"])))


def logins(endpoint):
    return sum(request.target == "/login" for request in endpoint.requests)


def assert_refusal_is_waited_out(outboxd, writer, endpoint, count_logins, most):
    """Neither the number of events nor `breaker_threshold` may add a login."""
    outboxd.transport(breaker_cooldown="1h", breaker_cooldown_max="1h", breaker_threshold=1000)
    writer.write(100, keys=100)
    outboxd.start()
    wait_for(lambda: count_logins() > most or outboxd.status()["transports"].get("main", {}).get("breaker") == "open")
    holds_for(0.3, lambda: count_logins() <= most, "the number of logins")
    assert "check " in outboxd.run("status", "--check", expect=1).stdout

    endpoint.respond = lambda _: json_reply({"access_token": "good"})
    outboxd.run("retry-now")
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(endpoint.accepted)


@pytest.mark.parametrize("kind", ["basic", "key", "proxy"])
def test_a_wrong_password_or_key_is_tried_once(outboxd, writer, endpoint, kind):
    with_password = endpoint.url.replace("//", "//erp:wrong@")
    outboxd.transport(**{"basic": {"url": with_password}, "key": {"header.X-Api-Key": "wrong"},
                         "proxy": {"proxy": with_password}}[kind])
    endpoint.respond = lambda _: page_reply(407 if kind == "proxy" else 401)
    assert_refusal_is_waited_out(outboxd, writer, endpoint, lambda: len(endpoint.requests), 1)


@pytest.mark.parametrize("answer", [Reply(400), json_reply({"succeed": False}), SOAP_FAULT], ids=["400", "200", "soap"])
def test_a_refused_login_is_tried_once(outboxd, writer, endpoint, answer):
    use_login(outboxd, endpoint, None)
    endpoint.respond = lambda _: answer
    assert_refusal_is_waited_out(outboxd, writer, endpoint, lambda: logins(endpoint), 1)


def test_a_server_that_refuses_every_token_gets_two_logins(outboxd, writer, endpoint):
    use_login(outboxd, endpoint, lambda *_: Reply(401))
    assert_refusal_is_waited_out(outboxd, writer, endpoint, lambda: logins(endpoint), 2)


def test_tokens_that_expire_in_full_flow_are_no_refused_login(outboxd, writer, endpoint):
    outboxd.transport(breaker_cooldown="1h", breaker_cooldown_max="1h", max_in_flight=8)
    use_login(outboxd, endpoint, lambda _, token: Reply(200 if token > len(endpoint.accepted) // 100 else 401))
    writer.write(450, keys=50)
    outboxd.drain()
    writer.check(endpoint.accepted)
    assert logins(endpoint) == 5


def test_an_event_that_always_gets_401_costs_no_login_for_each_retry(outboxd, writer, endpoint):
    """Another event is confirmed between any two of its attempts."""
    def serve(request, _):
        if request.id != forbidden:
            return Reply()
        refusals.append(request)
        confirmed = len(endpoint.accepted)
        wait_for(lambda: len(refusals) > 10 or len(endpoint.accepted) > confirmed + 1)
        return Reply(401 if len(refusals) <= 10 else 200)

    refusals = []
    outboxd.transport(**QUICK)
    use_login(outboxd, endpoint, serve)
    [forbidden] = writer.write(key="forbidden")
    outboxd.start()
    wait_for(lambda: writer.write(3) and len(refusals) > 10)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    assert logins(endpoint) == 2


def test_a_first_request_that_hangs_does_not_hold_up_the_others(outboxd, writer, endpoint):
    outboxd.configure({"outboxd": {"shutdown_timeout": "200ms"}})
    outboxd.transport(timeout="1h", **{"header.X-Api-Key": "right"})
    endpoint.respond = lambda request: endpoint.hang(request) if request is endpoint.requests[0] else Reply()
    writer.write(10, keys=10)
    relay = outboxd.start()
    wait_for(lambda: len(endpoint.accepted) == 9)
    assert relay.stop() == 0


def test_a_reload_with_the_right_key_ends_the_wait(outboxd, writer, endpoint):
    outboxd.transport(breaker_cooldown="1h", breaker_cooldown_max="1h", **{"header.X-Api-Key": "wrong"})
    endpoint.respond = lambda request: Reply(200 if request.headers["X-Api-Key"] == "right" else 401)
    writer.write(10, keys=10)
    relay = outboxd.start()
    relay.wait_for_log("breaker open: HTTP 401; check the password or key")
    outboxd.transport(**{"header.X-Api-Key": "right"})
    relay.send_signal(signal.SIGHUP)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(endpoint.accepted)
