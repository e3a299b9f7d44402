"""What the http transport makes of each answer, and how it behaves while the destination is in trouble."""

import collections
import gzip
import random
import socket
import time

import pytest

from support import HOST, wait_for
from support.endpoint import Endpoint, Reply

QUICK = {"backoff_base": "10ms", "backoff_cap": "50ms", "breaker_cooldown": "50ms", "breaker_cooldown_max": "200ms"}


@pytest.fixture
def endpoint(outboxd):
    with Endpoint() as server:
        outboxd.transport(plugin="http", url=f"{server.url}/hook", **QUICK)
        yield server


def attempts_by_id(endpoint):
    return collections.Counter(request.id for request in endpoint.requests)


def breaker(outboxd):
    return outboxd.status()["transports"]["main"]["breaker"]


def run_script(outboxd, writer, endpoint, cases):
    """Each case is an event's first three answers and its fate. A fourth request would get a good answer."""
    outboxd.transport(max_attempts=2, retry_for="0s", breaker_threshold=1000)
    ids = [writer.write(key=f"k{number}")[0] for number in range(len(cases))]
    replies = {event_id: reply for event_id, (reply, *_) in zip(ids, cases)}
    endpoint.respond = lambda request: (
        replies[request.id] if attempts_by_id(endpoint)[request.id] <= 3 else Reply(200, "good"))
    outboxd.drain(expect=1)

    errors = {letter["id"]: letter["error"] for letter in outboxd.dead_letters()}
    fates = {(1, False): "confirmed", (1, True): "rejected", (2, True): "failed", (4, False): "waited"}
    for event_id, (reply, fate, *words) in zip(ids, cases):
        assert fates.get((attempts_by_id(endpoint)[event_id], event_id in errors)) == fate, reply.status
        assert event_id not in errors or all(word in errors[event_id] for word in (str(reply.status), *words))


def test_default_verdicts(outboxd, writer, endpoint):
    run_script(outboxd, writer, endpoint, [
        *((Reply(status), "confirmed") for status in (200, 202, 204)),
        *((Reply(status), "rejected") for status in (400, 413, 422)),
        *((Reply(status), "failed") for status in (408, 409, 500)),
        *((Reply(status, "", {"Location": "/elsewhere"}), "failed", "redirect") for status in (302, 307)),
        *((Reply(status), "waited") for status in (401, 402, 405, 410, 421, 423, 425, 429, 502, 503, 504, 511)),
    ])
    assert {request.target for request in endpoint.requests} == {"/hook"}


def test_the_first_matching_rule_wins(outboxd, writer, endpoint):
    outboxd.transport(unavailable_if="200, 422 kontör", reject_if='2xx 500 "ok":\\s*false', confirm_if="200 good",
                      duplicate_if="409 422 1001", retry_if="400 busy|^(a|aa)+$", response_limit="1KB")
    run_script(outboxd, writer, endpoint, [
        (Reply(200, b"\xff\x00 good"), "confirmed"),
        (Reply(200, "good" + "x" * 5_000_000), "confirmed"),
        (Reply(200, "x" * 1024 + "good"), "failed", "response_limit"),
        (Reply(200, "<html>Bakımdayız</html>"), "failed", "confirm_if"),
        (Reply(200, '{"ok":\n false} good'), "rejected", "reject_if"),
        (Reply(500, '{"ok": false}'), "rejected", "reject_if"),
        (Reply(200, '{"ok": false} kontör'), "waited"),
        (Reply(422, "kontör"), "waited"),
        (Reply(422, "code 1001"), "confirmed"),
        (Reply(409, "code 1005"), "failed"),
        (Reply(400, "busy"), "failed", "retry_if"),
        (Reply(400, "a" * 100 + "!"), "failed", "too complex"),
        (Reply(400, "wrong"), "rejected"),
    ])


def broken_off(status, beginning):
    return Reply(status, beginning, {"Content-Length": "1000", "Connection": "close"})


def test_a_status_stands_when_its_body_breaks_off(outboxd, writer, endpoint):
    outboxd.transport(keep_delivered="1d")
    run_script(outboxd, writer, endpoint, [
        (broken_off(200, "{"), "confirmed"),
        (Reply(200, "not gzip", {"Content-Encoding": "gzip"}), "confirmed"),
        (Reply(103, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"), "confirmed"),
        (broken_off(422, "{"), "rejected", "cut short"),
        (broken_off(503, ""), "waited"),
    ])


def test_a_200_whose_body_stalls_is_sent_once(outboxd, writer, endpoint):
    outboxd.transport(timeout="2s")
    endpoint.respond = lambda _: Reply(200, "{", {"Content-Length": "1000"} if len(endpoint.requests) == 1 else {})
    ids = writer.write()
    outboxd.drain()
    assert [request.id for request in endpoint.requests] == ids


@pytest.mark.parametrize("answer, settings", [
    (Reply(100, "", {"Connection": "close"}), {}),
    (Reply(103, "HTTP/1.1 200 OK\r\nContent-Le", {"Connection": "close"}), {}),
    (broken_off(200, '{"num'), {"reply_inbox": "replies"}),
], ids=["interim", "half a head", "half a reply"])
def test_too_little_of_an_answer_is_an_unknown_outcome(outboxd, writer, endpoint, answer, settings):
    outboxd.transport(on_unknown="dead_letter", **settings)
    endpoint.respond = lambda _: answer
    writer.write()
    outboxd.drain(expect=1)
    assert (len(endpoint.requests), len(outboxd.dead_letters())) == (1, 1)


def test_a_rule_is_not_passed_over_because_the_body_is_cut_or_compressed(outboxd, writer, endpoint):
    outboxd.transport(reject_if="200 refused", duplicate_if=r"409 1001\b", unavailable_if="422 503 credit",
                      response_limit="1KB")
    gzipped = {"Content-Encoding": "gzip"}
    run_script(outboxd, writer, endpoint, [
        (Reply(200, "x" * 1024 + "refused"), "failed", "too little to decide reject_if"),
        (broken_off(200, "ref"), "failed", "too little to decide reject_if"),
        (broken_off(200, "refused"), "rejected"),
        (Reply(200, gzip.compress(b"refused " * 50), gzipped), "rejected", "reject_if"),
        (Reply(200, gzip.compress(b"x" * 50_000_000), gzipped), "failed", "response_limit"),
        (Reply(409, " " * 1020 + "10012"), "failed"),
        (Reply(409, "1001 " + "x" * 2000), "confirmed"),
        (Reply(422, "x" * 1024 + "credit"), "failed"),
        (Reply(503, "x" * 2000), "waited"),
        (broken_off(201, "{"), "confirmed"),
    ])


@pytest.mark.parametrize("status, settings", [(413, {}), (422, {}), (400, {"reject_if": "400"})])
def test_a_refusal_that_names_the_event_s_fault_is_never_an_outage(outboxd, writer, endpoint, status, settings):
    outboxd.transport(**settings)
    endpoint.respond = lambda _: Reply(status)
    writer.write(20, keys=20)
    outboxd.drain(expect=1)
    assert len(outboxd.dead_letters()) == len(endpoint.requests) == 20


@pytest.mark.parametrize("status", [403, pytest.param(404, marks=pytest.mark.soak)])
def test_a_revoked_key_or_wrong_url_costs_one_dead_letter(outboxd, writer, endpoint, status):
    outboxd.transport(max_attempts=2)
    endpoint.respond = lambda _: Reply(status)
    writer.write(100, keys=100)
    outboxd.start()
    wait_for(lambda: breaker(outboxd) != "closed")
    probed = len(endpoint.requests)
    wait_for(lambda: len(endpoint.requests) > probed + 3)
    endpoint.respond = lambda _: Reply()
    outboxd.wait_for_status(pending=0, dead_letters=1)
    writer.check(endpoint.accepted, excused=[outboxd.dead_letters()[0]["id"]])


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_pauses_the_whole_transport(outboxd, writer, endpoint, status):
    outboxd.transport(max_in_flight=1)
    endpoint.respond = lambda _: Reply(status, "", {"Retry-After": "1"}) if len(endpoint.requests) == 1 else Reply()
    writer.write(3, keys=3)
    outboxd.drain()
    assert endpoint.requests[1].at - endpoint.requests[0].at >= 0.99
    writer.check(endpoint.accepted)


def test_an_unknown_outcome_is_not_resent_behind_the_relays_back(outboxd, writer, endpoint):
    outboxd.transport(on_unknown="dead_letter", on_dead_letter="continue", timeout="1s", breaker_threshold=100)
    _, dropped, silent, crashed, declined = writer.write(5)
    first_answers = {dropped: lambda _: None, silent: endpoint.hang, crashed: lambda _: Reply(500),
                     declined: lambda _: Reply(503)}
    endpoint.respond = lambda request: first_answers.pop(request.id, lambda _: Reply())(request)
    outboxd.drain(expect=1)

    assert endpoint.requests[0].client_port == endpoint.requests[1].client_port, "libcurl resends only after reuse"
    assert {letter["id"] for letter in outboxd.dead_letters()} == {dropped, silent, crashed}
    assert [attempts_by_id(endpoint)[event_id] for event_id in (dropped, silent, crashed, declined)] == [1, 1, 1, 2]


def test_a_request_that_was_given_up_does_not_arrive_later(outboxd, writer):
    """It could arrive after a lookup has said "absent". Here a full receive buffer stands for a broken network."""
    with socket.create_server((HOST, 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.settimeout(30)
        outboxd.transport(plugin="http", url=f"http://{HOST}:{listener.getsockname()[1]}/", timeout="1s", **QUICK)
        writer.write(payload=b"x" * 20_000)
        relay = outboxd.start()
        with listener.accept()[0] as given_up, listener.accept()[0]:
            with pytest.raises(ConnectionResetError):
                while given_up.recv(65536):
                    pass
        assert relay.stop() == 0


def test_a_silent_destination_holds_up_only_its_own_events(outboxd, writer, db, endpoint):
    with Endpoint() as silent:
        silent.respond = silent.hang
        outboxd.configure({"outboxd": {"shutdown_timeout": "200ms"}})
        outboxd.transport(topics="events")
        outboxd.transport("silent", plugin="http", topics="stuck", url=silent.url, timeout="10min")
        stuck = writer.write(100, "stuck", keys=100, topic="stuck")
        relay = outboxd.start()
        wait_for(lambda: silent.requests)
        writer.write(200, keys=10)
        wait_for(lambda: len(endpoint.accepted) == 200)
        writer.check(endpoint.accepted, excused=stuck)
        wait_for(lambda: not db.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
                                      " AND xact_start IS NOT NULL AND pid <> pg_backend_pid()"))
        assert relay.stop() == 0
    assert db.count() == 100


def through_outage(endpoint, phase, seconds):
    if phase == "refused":
        endpoint.stop()
    else:
        endpoint.respond = lambda _: Reply(phase)
    time.sleep(seconds)
    if phase == "refused":
        endpoint.start()


OUTAGES = ["refused", 503, 500, 401, 429]


@pytest.mark.parametrize("phases, seconds", [
    (OUTAGES, 0.6), *(pytest.param([phase], 8, marks=pytest.mark.soak, id=str(phase)) for phase in OUTAGES)])
@pytest.mark.parametrize("events, keys", [(2000, 100), (1, 1)])
def test_an_outage_costs_time_and_not_events(outboxd, writer, db, endpoint, phases, seconds, events, keys):
    outboxd.transport(max_attempts=3, backoff_base="100ms", backoff_cap="200ms")  # All over in half a second.
    healthy = events // 10  # It begins in full flow.
    first_status = 503 if phases[0] == "refused" else phases[0]
    endpoint.respond = lambda _: Reply(200 if len(endpoint.accepted) < healthy else first_status)
    writer.write(events, keys=keys)
    outboxd.start()
    wait_for(lambda: len(endpoint.accepted) >= healthy and len(endpoint.requests) > len(endpoint.accepted))
    wait_for(lambda: db.count() == events - len(endpoint.accepted), "the last 200 to be out of the outage's way")
    for phase in phases:
        through_outage(endpoint, phase, seconds)
    assert len(endpoint.requests) - len(endpoint.accepted) < 200

    endpoint.respond = lambda _: Reply()
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(endpoint.accepted)


def test_retries_stay_within_the_budget(outboxd, writer, endpoint):
    ratio, rate, burst = 0.2, 100, 10
    outboxd.transport(retry_budget_ratio=ratio, retry_budget_rate=f"{rate}/s", retry_budget_burst=burst,
                      max_attempts=100, breaker_threshold=1000)
    chance = random.Random(1)
    answered = []

    def respond(request):
        answered.append((request, chance.random() >= 0.3))
        return Reply(200 if answered[-1][1] else 500)

    endpoint.respond = respond
    writer.write(1000, keys=200)
    started = time.monotonic()
    outboxd.drain()

    seen, retries, successes = set(), 0, 0
    for request, succeeded in answered:
        retries += request.id in seen
        assert retries <= burst + ratio * successes + rate * (request.at - started)
        seen.add(request.id)
        successes += succeeded
    assert retries > 300
    assert set(endpoint.accepted) == writer.ledger.committed_ids


def test_poison_events_do_not_starve_healthy_ones(outboxd, writer, endpoint):
    outboxd.transport(max_attempts=3)
    poison = set(writer.write(40, "poison", keys=40))
    endpoint.respond = lambda request: Reply(500 if request.id in poison else 200)
    outboxd.start()
    wait_for(lambda: breaker(outboxd) != "closed")

    def dead_under_traffic():
        writer.write(5, keys=5)
        return len(outboxd.dead_letters()) == len(poison)

    wait_for(dead_under_traffic)
    writer.write(100, keys=10)
    outboxd.wait_for_status(pending=0, dead_letters=len(poison))
    writer.check(endpoint.accepted, excused=poison)
    wait_for(lambda: breaker(outboxd) == "closed")


def test_the_rate_limit_holds_for_all_relays_together(outboxd, writer, endpoint):
    outboxd.transport(rate_limit="50/s")
    outboxd.start()
    outboxd.start()
    wait_for(lambda: len(outboxd.status()["relays"]) == 2)
    started = time.monotonic()
    writer.write(150, keys=150)
    wait_for(lambda: len(endpoint.accepted) >= 150)
    for count, request in enumerate(endpoint.requests, 1):
        assert count <= 50 * (request.at - started + 1)
