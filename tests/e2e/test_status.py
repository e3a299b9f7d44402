"""Incidents, staged: `status` alone must name the cause and a remedy, and the remedy must work."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from support import wait_for
from support.scripted import Scripted, script
from support.shapes import PARTITIONED


def problem(outboxd, kind):
    """Waits for a problem of that kind, and returns its cause and remedy."""
    found = wait_for(lambda: [each for each in outboxd.status()["problems"] if each["kind"] == kind], kind)
    return f"{found[0]['what']} {found[0]['remedy']}"


def wait_until_well(outboxd):
    outboxd.wait_for_status(problems=[], pending=0, held=0, unrouted=0)
    assert "nothing is stuck" in outboxd.run("status", "--check").stdout


def test_no_relay(outboxd, writer):
    Scripted(outboxd)
    writer.write(3)
    shown = outboxd.run("status", "--check", expect=1).stdout
    assert "3 pending" in shown and "No relay is running" in shown and "`outboxd run`" in shown
    outboxd.start()
    wait_until_well(outboxd)


def test_destination_down(outboxd, writer):
    destination = Scripted(outboxd, breaker_threshold=1, breaker_cooldown="1h", breaker_cooldown_max="1h")
    destination.answer_all("unavailable")
    writer.write(5)
    relay = outboxd.start()
    assert re.search("main.*breaker is open; 5 events.*as scripted.*`outboxd retry-now`",
                     problem(outboxd, "breaker_open"))
    outboxd.run("status", "--check", expect=1)
    destination.answer_all("confirmed")
    outboxd.run("retry-now")
    wait_until_well(outboxd)
    writer.check(destination.ids())
    assert "breaker open" in relay.log and "breaker closed" in relay.log


def test_poison_event(outboxd, writer):
    destination = Scripted(outboxd)
    [poison] = writer.write(headers=script("rejected"))
    writer.write(2)
    outboxd.start()
    assert re.search(f"2 events held.*{poison}: as scripted.*`outboxd dlq discard ID`",
                     problem(outboxd, "dead_letters"))
    outboxd.run("dlq", "discard", poison, "--yes")
    wait_until_well(outboxd)
    writer.check(destination.ids(), excused=[poison])


def test_unrouted_topic(outboxd, writer):
    destination = Scripted(outboxd, topics="orders.*")
    writer.write(2, topic="oders.placed")
    relay = outboxd.start()
    relay.wait_for_log("lanes")
    assert re.search(f"2 events.*oders.placed.*`topics`.*{outboxd.ini}", problem(outboxd, "unrouted"))
    assert "oders.placed" in outboxd.run("check").stdout
    outboxd.transport(topics="orders.*, oders.*")
    assert "SIGHUP" in problem(outboxd, "not_reloaded")
    relay.send_signal(signal.SIGHUP)
    wait_until_well(outboxd)
    writer.check(destination.ids())


@pytest.mark.parametrize("grant", ["DELETE ON outboxd.outbox", "UPDATE ON outboxd.relay", "SELECT ON outboxd.outbox"])
def test_revoked_grant(outboxd, writer, db, grant):
    destination, role = Scripted(outboxd), db.create_role()
    outboxd.init("--relay", role)
    outboxd.configure({"database": {"url": db.url_for(role)}, "outboxd": {"lease": "1s"}})
    outboxd.start().wait_for_log("lanes")
    db.execute(f"REVOKE {grant} FROM {role}")
    writer.write(3)

    def names_the_remedy():
        result = outboxd.run("status", "--check", expect=None)
        return result.returncode == 1 and f"`outboxd init --relay {role}`" in result.stdout + result.stderr

    wait_for(names_the_remedy, "status to name the remedy")
    outboxd.init("--url", db.url, "--relay", role)
    wait_for(lambda: db.count() == 0, "delivery to resume")
    writer.check(destination.ids(), max_duplicates=None)


def test_relays_that_disagree(outboxd):
    Scripted(outboxd)
    first = outboxd.start()
    first.wait_for_log("lanes")
    outboxd.transport(on_dead_letter="continue")
    outboxd.start()
    assert "[transport main]" in problem(outboxd, "relays_disagree")
    first.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in first.log, "the reload")
    wait_until_well(outboxd)


@pytest.mark.parametrize("mode", ["EXCLUSIVE", "ACCESS EXCLUSIVE"])
def test_a_transaction_that_blocks_the_relay(outboxd, writer, db, mode):
    destination = Scripted(outboxd, delay="500ms")
    outboxd.start()
    writer.write(20)
    wait_for(destination.sends, "a send")
    with contextlib.closing(db.connect()) as migration:
        migration.execute(f"LOCK outboxd.outbox IN {mode} MODE")
        remedy = f"pg_terminate_backend({migration.info.backend_pid})"

        def names_the_remedy():
            result = outboxd.run("status", "--check", expect=None)
            return result.returncode == 1 and remedy in result.stdout + result.stderr

        wait_for(names_the_remedy, "status to name the transaction")


def test_rate_and_time_to_empty(outboxd, writer):
    Scripted(outboxd, rate_limit="50/s", max_in_flight=4)
    writer.write(5000, keys=100)
    outboxd.start()

    def flowing():
        transport = outboxd.status()["transports"]["main"]
        return transport["delivered_per_second"] > 0 and transport

    transport = wait_for(flowing, "a rate")
    assert transport["delivered_per_second"] <= 55
    assert transport["seconds_to_empty"] == int(transport["pending"] / transport["delivered_per_second"])


def test_counts_are_disjoint_and_need_no_plugin_or_secret(outboxd, writer):
    Scripted(outboxd, topics="a")
    Scripted(outboxd, "other", topics="b")
    writer.write(topic="a", headers=script("rejected"))
    outboxd.drain(expect=1)
    for count, topic, key in [(2, "a", "key"), (3, "b", "key"), (4, "c", "key"), (5, "a", None)]:
        writer.write(count, key, topic=topic)
    outboxd.transport("other", plugin="absent", password="${NOT_SET}")
    status = outboxd.status()
    assert status.items() >= {"pending": 8, "held": 2, "unrouted": 4, "dead_letters": 1, "estimated": False}.items()
    assert [(each["pending"], each["held"]) for each in status["transports"].values()] == [(5, 2), (3, 0)]
    assert [letter["held"] for letter in outboxd.dead_letters()] == [2]


def test_a_large_backlog_is_estimated_from_a_bounded_number_of_rows(outboxd, db):
    Scripted(outboxd, topics="routed")
    db.execute("ANALYZE outboxd.outbox")
    db.execute("INSERT INTO outboxd.outbox (topic, key, payload, created_at) "
               "SELECT CASE WHEN n % 4 = 0 THEN 'stray' ELSE 'routed' END, n % 1000, repeat('x', 300), "
               "now() - CASE WHEN n = 1 THEN interval '1h' ELSE '0' END FROM generate_series(1, 300000) n")
    status = outboxd.status()
    assert status["estimated"]
    assert status["pending"] == pytest.approx(225_000, rel=0.03)
    assert status["unrouted"] == pytest.approx(75_000, rel=0.1)
    assert 3600 <= status["oldest_pending_seconds"] < 3700
    counted = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'outbox'"
    assert wait_for(lambda: db.value(counted), "the statistics") < 100_000
    assert "estimated" in outboxd.run("status").stdout


def test_a_partitioned_table_with_a_history_is_estimated_too(outboxd, db):
    Scripted(outboxd)
    PARTITIONED.create(db, outboxd)
    outboxd.init()
    db.execute("INSERT INTO events (id, topic, sent) SELECT gen_random_uuid(), 't', n <= 30000 "
               "FROM generate_series(1, 90000) n")
    assert outboxd.status().items() >= {"estimated": True, "pending": pytest.approx(60_000, rel=0.05)}.items()


def test_watch_prints_a_line_of_json_each_time(outboxd, writer):
    Scripted(outboxd)
    with subprocess.Popen(outboxd.command("status", "--watch", "--json"), stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline())["pending"] == 0
            writer.write()
            assert any(json.loads(watch.stdout.readline())["pending"] == 1 for _ in range(10))
        finally:
            watch.terminate()


def test_colour_is_for_terminals_and_events_cannot_bring_their_own(outboxd, writer):
    Scripted(outboxd, topics="routed")
    writer.write(topic="\x1b[2Jstray\n", key="\x1b]0;title\x07")
    assert "\x1b" not in outboxd.run("status").stdout + outboxd.run("list").stdout
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(outboxd.command("status"), stdout=terminal, check=True, env={**os.environ, "NO_COLOR": ""})
        assert b"\x1b[1;31mproblem:" in screen.read(4096)


@pytest.mark.parametrize("created_at", ["-infinity", "infinity"])
def test_an_infinite_time_is_no_age(outboxd, db, created_at):
    """Npgsql writes an unset time so."""
    outboxd.transport(plugin="file")
    db.execute("INSERT INTO outboxd.outbox (topic, created_at) VALUES ('t', %s)", [created_at])
    assert outboxd.status().items() >= {"pending": 1, "oldest_pending_seconds": 0}.items()
    assert [event["age_seconds"] for event in json.loads(outboxd.run("list", "--json").stdout)] == [None]
    outboxd.run("list")
