"""Outages that begin as real ones do, and that look like bad events at first."""

import signal
import threading

import pytest

from support import wait_for
from support.endpoint import Reply
from support.held import HeldEndpoint


@pytest.fixture
def endpoint(outboxd):
    with HeldEndpoint(outboxd, max_attempts=3) as server:
        yield server


def wait_for_more_requests(endpoint, count):
    before = len(endpoint.requests)
    wait_for(lambda: len(endpoint.requests) >= before + count, "more requests")


def begin_outage_behind(endpoint, slow_ids, status):
    """The slow events are confirmed only once the outage has refused others."""
    has_begun = threading.Event()

    def reply(request):
        if request.id in slow_ids:
            has_begun.wait()
            return Reply()
        return Reply(status)

    endpoint.reply = reply
    return has_begun


def test_a_confirm_from_before_an_outage_does_not_make_its_victims_look_bad(outboxd, writer, db, endpoint):
    [slow] = writer.write(key="slow")
    has_begun = begin_outage_behind(endpoint, [slow], 500)
    outboxd.start()
    wait_for(lambda: endpoint.requests, "the slow request")
    writer.write(6, keys=3)
    wait_for(lambda: db.count("outboxd.parked") == 3, "the first failures")
    has_begun.set()
    wait_for(lambda: endpoint.accepted, "the slow confirm")

    wait_for(lambda: db.value("SELECT min(attempts) FROM outboxd.parked") > 5 or outboxd.dead_letters(),
             "many attempts")
    assert outboxd.dead_letters() == []
    endpoint.reply = lambda _: Reply()
    outboxd.wait_for_status(pending=0)
    writer.check(endpoint.accepted)


def test_a_failure_from_before_an_outage_does_not_make_an_event_look_bad(outboxd, writer, db, endpoint):
    outboxd.transport(backoff_base="1000d", backoff_cap="1000d")
    endpoint.reply = lambda _: Reply(500)
    writer.write(key="unlucky")
    outboxd.start()
    wait_for(lambda: db.count("outboxd.parked"), "the first failure")
    endpoint.reply = lambda _: Reply()
    writer.write(key="lucky")
    wait_for(lambda: db.count() == 1, "a confirm")

    endpoint.reply = lambda _: Reply(500)
    writer.write(key="another")
    for attempts in range(1, 5):
        wait_for(lambda: db.count(f"outboxd.parked WHERE attempts >= {attempts} OR state = 'dead'") == 2, "an attempt")
        outboxd.run("retry-now")
    assert outboxd.dead_letters() == []


def test_a_relay_whose_clock_is_ahead_does_not_make_later_failures_look_bad(outboxd, writer, db, endpoint):
    offset = outboxd.directory / "offset"
    offset.write_text("+1h")
    ahead = outboxd.start_with_clock(offset)
    writer.write()
    wait_for(lambda: any(relay["transports"]["main"]["last_confirm_us"] for relay in outboxd.status()["relays"]),
             "the relay to report its confirm")
    assert ahead.stop() == 0

    endpoint.reply = lambda _: Reply(500)
    writer.write()
    outboxd.start()
    wait_for(lambda: db.count("outboxd.parked WHERE attempts > 5 OR state = 'dead'"), "many attempts")
    assert outboxd.dead_letters() == []


def test_a_confirm_of_another_relay_shows_that_an_event_is_bad(outboxd, writer, endpoint):
    [poison] = writer.write(key="poison")
    endpoint.reply = lambda request: Reply(500 if request.id == poison else 200)
    outboxd.start(), outboxd.start()
    wait_for(lambda: [relay["lanes"] for relay in outboxd.status()["relays"]] == [32, 32], "both relays")
    lanes, = writer.database.rows("SELECT lanes FROM outboxd.relay WHERE lanes >> (hashtext('poison') & 63) & 1 = 0")
    key = writer.database.value("SELECT n::text FROM generate_series(1, 1000) n "
                                "WHERE %s::bigint >> (hashtext(n::text) & 63) & 1 = 1 LIMIT 1", lanes)
    wait_for(lambda: writer.write(key=key) and outboxd.dead_letters(), "the dead letter")


def test_a_blanket_400_costs_a_few_events_whatever_happens_meanwhile(outboxd, writer, db, endpoint):
    slow = writer.write(10, key="slow", keys=10)
    has_begun = begin_outage_behind(endpoint, slow, 400)
    relay = outboxd.start()
    wait_for(lambda: len(endpoint.requests) == 10, "the slow requests")
    writer.write(200, keys=200)
    wait_for_more_requests(endpoint, 8)
    has_begun.set()
    wait_for_more_requests(endpoint, 8)
    relay.send_signal(signal.SIGHUP)
    relay.wait_for_log("reloaded")
    wait_for_more_requests(endpoint, 8)
    assert relay.stop() == 0
    outboxd.start()
    wait_for_more_requests(endpoint, 8)

    endpoint.reply = lambda _: Reply()
    outboxd.wait_for_status(pending=0)
    dead = [letter["id"] for letter in outboxd.dead_letters()]
    assert len(dead) == 4
    writer.check(endpoint.accepted, excused=dead)


def test_events_that_were_taken_for_an_outage_are_dead_letters_once_a_good_one_passes(outboxd, writer, endpoint):
    bad = writer.write(20, keys=20)
    endpoint.reply = lambda request: Reply(400 if request.id in bad else 200)
    outboxd.start()
    wait_for(lambda: {request.id for request in endpoint.requests} == set(bad), "an attempt of each")
    outboxd.wait_for_status(dead_letters=4, retrying=16)

    writer.write(key="good")

    outboxd.wait_for_status(pending=0, dead_letters=20)
