"""What the relay does with each verdict: backoff, breaker, budget and rate."""

from datetime import timedelta

import pytest

from support import holds_for, wait_for
from support.scripted import Scripted, script


@pytest.mark.parametrize("relays", [1, 2])
def test_a_failing_event_holds_up_only_its_own_key(outboxd, writer, relays):
    destination = Scripted(outboxd, delay="100ms")
    for _ in range(relays):
        outboxd.start()
    wait_for(lambda: len(outboxd.status()["relays"]) == relays, "the relays")
    transaction = writer.begin()
    [a1] = transaction.write(key="a", headers=script("failed failed confirmed"))
    [a2] = transaction.write(key="a")
    [b1] = transaction.write(key="b")
    transaction.commit()

    destination.wait_for([a1, a2, b1])

    assert [(send.id, send.attempts) for send in destination.sends() if send.key == "a"] == [
        (a1, 0), (a1, 1), (a1, 2), (a2, 0)]
    if relays == 1:  # Lanes may still be changing hands between two.
        assert destination.ids() == [b1, a1, a2]


def test_many_windows_behind_a_failing_key_do_not_delay_a_healthy_one(outboxd, writer):
    destination = Scripted(outboxd, backoff_base="24h", backoff_cap="24h")
    outboxd.configure({"outboxd": {"memory_limit": "256KB"}})
    [failing] = writer.write(key="stuck", headers=script("failed"))
    writer.write(5000, key="stuck", payload="x" * 1000)
    healthy = writer.write(key="healthy")
    outboxd.start()

    destination.wait_for(healthy)

    assert {send.id for send in destination.sends()} <= {failing, *healthy}


def test_a_slow_key_does_not_fill_the_window(outboxd, writer):
    destination = Scripted(outboxd, timeout="10min")
    outboxd.configure({"outboxd": {"memory_limit": "256KB", "shutdown_timeout": "100ms"}})
    writer.write(key="slow", headers=script("hang"))
    writer.write(5000, key="slow", payload="x" * 1000)
    healthy = writer.write(key="healthy")
    outboxd.start()
    destination.wait_for(healthy)
    assert destination.ids() == healthy


def test_backoff_survives_a_restart(outboxd, writer, db):
    destination = Scripted(outboxd, backoff_base="1000d", backoff_cap="1000d")
    [failing] = writer.write(key="a", headers=script("failed"))
    relay = outboxd.start()
    wait_for(destination.sends, "the first attempt")
    assert relay.stop() == 0

    outboxd.start()
    destination.wait_for(writer.write(key="b"))

    holds_for(0.3, lambda: len(destination.sends(failing)) == 1, "the backoff")


@pytest.mark.parametrize("attempts", [31, 63, 64, 10_000])
def test_the_delay_lies_between_zero_and_the_cap_at_any_attempt_count(outboxd, writer, db, attempts):
    destination = Scripted(outboxd, backoff_base="1d", backoff_cap="10d", max_attempts=20_000, breaker_threshold=1000)
    destination.answer_all("failed")
    writer.write(40, keys=40)
    relay = outboxd.start()
    wait_for(lambda: db.count("outboxd.parked") == 40, "the first attempts")
    assert relay.stop() == 0

    db.execute("UPDATE outboxd.parked SET attempts = %s, next_attempt_at = now()", [attempts])
    outboxd.start()
    wait_for(lambda: db.value("SELECT min(attempts) FROM outboxd.parked") > attempts, "the next attempts")

    delays = [delay for delay, in db.rows("SELECT next_attempt_at - parked_at FROM outboxd.parked")]
    assert timedelta(0) <= min(delays) < timedelta(days=5) < max(delays) <= timedelta(days=10)


def test_max_attempts_makes_a_dead_letter_once_the_destination_has_shown_life(outboxd, writer):
    destination = Scripted(outboxd, max_attempts=3)
    [poison] = writer.write(key="a", headers=script("failed"))
    outboxd.start()
    wait_for(lambda: len(destination.sends()) > 4, "attempts beyond max_attempts, as it may be an outage")
    assert outboxd.dead_letters() == []

    destination.wait_for(writer.write(key="b"))

    [letter] = wait_for(outboxd.dead_letters, "the dead letter")
    assert (letter["id"], letter["class"]) == (poison, "failed")


def test_retry_for_ends_the_benefit_of_the_doubt(outboxd, writer):
    destination = Scripted(outboxd, max_attempts=3, retry_for="1ms")
    writer.write(headers=script("failed"))
    outboxd.drain(expect=1)
    assert [letter["attempts"] for letter in outboxd.dead_letters()] == [3] == [len(destination.sends())]


@pytest.mark.tsan
@pytest.mark.parametrize("outage", ["unavailable", "failed", "throttled"])
def test_an_outage_costs_time_not_events(outboxd, writer, db, outage):
    destination = Scripted(outboxd, max_attempts=2, max_in_flight=8)
    destination.answer_all(outage)
    writer.write(300, keys=30)
    outboxd.start()
    wait_for(lambda: len(destination.sends()) >= 12, "several probes")
    if outage != "throttled":
        wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed", "the breaker to open")
    assert outboxd.status().items() >= {"pending": 300, "dead_letters": 0}.items()

    destination.answer_all(None)

    wait_for(lambda: db.count() == 0, "the backlog")
    writer.check(destination.ids())
    if outage != "failed":
        assert {send.attempts for send in destination.sends()} == {0}
    wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] == "closed", "the breaker to close")


def test_an_open_breaker_sends_nothing_until_its_cooldown_ends(outboxd, writer):
    destination = Scripted(outboxd, max_in_flight=1, breaker_threshold=3, breaker_cooldown="1h",
                           breaker_cooldown_max="1h")
    destination.answer_all("unavailable")
    writer.write(50, keys=50)
    outboxd.start()
    wait_for(lambda: outboxd.status()["transports"].get("main", {}).get("breaker") == "open", "the breaker to open")
    holds_for(0.3, lambda: len(destination.sends()) == 3, "the breaker")


def test_poison_events_do_not_starve_good_ones(outboxd, writer):
    destination = Scripted(outboxd, max_attempts=2, max_in_flight=4)
    poison = writer.write(20, key="poison", keys=20, headers=script("failed"))
    good = writer.write(200, keys=50)
    outboxd.start()
    destination.wait_for(good)
    writer.check(destination.ids(), excused=poison)


def test_an_empty_retry_budget_stops_retries_but_not_first_attempts(outboxd, writer):
    destination = Scripted(outboxd, max_attempts=100, retry_budget_burst=3, retry_budget_ratio=0,
                           retry_budget_rate="1/h")
    [failing] = writer.write(key="a", headers=script("failed"))
    outboxd.start()
    wait_for(lambda: len(destination.sends(failing)) == 4, "three retries")
    destination.wait_for(writer.write(10, key="b"))
    holds_for(0.5, lambda: len(destination.sends(failing)) == 4, "the budget")


def test_rate_limit_spaces_the_sends(outboxd, writer):
    """With one in flight, a plugin's thread that is held up cannot make sends look closer than they were let go."""
    destination = Scripted(outboxd, rate_limit="50/s", max_in_flight=1)
    writer.write(51, keys=51)
    outboxd.drain()
    sends = destination.sends()
    assert len(sends) == 51 and sends[-1].time - sends[5].time > 0.7


def test_an_outage_of_failures_is_still_one_after_a_restart(outboxd, writer, db):
    destination = Scripted(outboxd, max_attempts=3, retry_for="1ms", max_in_flight=1, breaker_threshold=3)
    destination.answer_all("failed")
    ids = writer.write(6, keys=6)
    relay = outboxd.start()
    wait_for(lambda: db.count("outboxd.parked WHERE failed_before AND NOT needs_token") == 6, "a probe with each")
    assert relay.stop() == 0

    before = len(destination.sends())
    outboxd.start()
    wait_for(lambda: len(destination.sends()) >= before + 14, "more failures")
    assert outboxd.dead_letters() == []

    destination.answer_all(None)
    destination.wait_for(ids)
