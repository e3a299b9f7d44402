"""An inbox as its operator sees it: status, metrics, quarantine, retention and grants."""

import json
import urllib.request

import pytest

from support import HOST, free_port, holds_for, wait_for
from support.callbacks import Callbacks


@pytest.fixture
def callbacks(outboxd):
    return Callbacks(outboxd)


def take(connection, name="payments"):
    return connection.execute("SELECT message_id, payload FROM outboxd.inbox_take(%s, 10)", [name]).fetchall()


def fail_all(db, name="payments", user="postgres"):
    with db.connect(user) as worker:
        for message_id, _ in take(worker, name):
            worker.execute("SELECT outboxd.inbox_fail(%s, %s, 'no such order')", [name, message_id])


def wait_for_inbox(outboxd, name="payments", **expected):
    wait_for(lambda: expected.items() <= outboxd.status()["inboxes"].get(name, {}).items(), f"the inbox has {expected}")


def test_status_and_metrics_show_backlog_duplicates_and_refusals(callbacks, outboxd, db):
    port = free_port()
    outboxd.configure({"outboxd": {"listen": f"{HOST}:{port}"}})
    callbacks.inbox(max_attempts=1)
    daemon = callbacks.start()
    wait_for_inbox(outboxd, receivers=1)
    assert callbacks.stripe("bad") == 200
    fail_all(db)
    assert [callbacks.stripe(event_id) for event_id in "abbbb"] == [200] * 5
    assert {callbacks.post(b"{}", {})[0] for _ in range(4)} == {401}
    db.execute("UPDATE outboxd.inbox SET received_at = now() - interval '100s' WHERE message_id = 'a'")

    wait_for_inbox(outboxd, pending=2, quarantined=1, received=3, duplicates=3, refused=4, lag=None, problem=None)
    assert 100 <= outboxd.status()["inboxes"]["payments"]["oldest_pending_seconds"] < 200
    assert "payments" in outboxd.run("status").stdout
    assert "quarantine" in outboxd.run("status", "--check", expect=1).stdout
    lines = {f'outboxd_inbox_{name}{{inbox="payments"}} {value}' for name, value in [
        ("pending_messages", 2), ("quarantined_messages", 1), ("received_total", 3), ("duplicates_total", 3),
        ("refused_total", 4), ("receivers", 1)]}
    wait_for(lambda: lines <= set(urllib.request.urlopen(f"http://{HOST}:{port}/metrics").read().decode().split("\n")))

    assert callbacks.stripe("last") == 200
    assert daemon.stop() == 0
    figures = outboxd.status()["inboxes"]["payments"]
    assert (figures["received"], figures["receivers"]) == (4, 0)


def test_status_names_a_port_that_is_taken_until_it_is_free(callbacks, outboxd):
    callbacks.inbox()
    first = callbacks.start()
    outboxd.start()
    wait_for(lambda: "cannot listen" in (outboxd.status()["inboxes"].get("payments", {}).get("problem") or ""))
    outboxd.run("status", "--check", expect=1)
    first.stop()
    wait_for_inbox(outboxd, receivers=1, problem=None)
    assert callbacks.stripe("evt") == 200


def test_quarantined_messages_are_listed_replayed_and_discarded(callbacks, outboxd, db, tmp_path):
    callbacks.inbox(max_attempts=1, key="{json.order}")
    callbacks.start()
    wait_for_inbox(outboxd, receivers=1)
    for event_id in ("a1", "a2", "b1", "b2", "c1"):
        assert callbacks.stripe(event_id, order=event_id[0]) == 200
    fail_all(db)
    assert take(db) == []
    assert [(row["id"], row["inbox"], row["key"], row["class"], row["error"], row["attempts"], row["held"])
            for row in outboxd.dead_letters()] == [
        (f"{key}1", "payments", key, "quarantined", "no such order", 1, held) for key, held in zip("abc", (1, 1, 0))]

    outboxd.run("dlq", "replay", "--all", "--dry-run")
    outboxd.run("dlq", "replay", "a1", "--new-id", expect=2)
    for other in (["--outbox", "default"], ["--inbox", "another"], ["--topic", "pay*"], ["--class", "rejected"]):
        outboxd.run("dlq", "discard", "--yes", *other)
    assert take(db) == []
    (tmp_path / "fixed.json").write_text('{"fixed": true}')
    outboxd.run("dlq", "replay", "a1", "--payload", tmp_path / "fixed.json")
    assert take(db) == [("a1", '{"fixed": true}')]
    outboxd.run("dlq", "discard", "b1", "--yes")
    assert callbacks.stripe("b1", order="b") == 200
    assert [message_id for message_id, _ in take(db)] == ["a2", "b2"]
    outboxd.run("dlq", "replay", "--inbox", "payments")
    assert [(message_id, json.loads(payload)["order"]) for message_id, payload in take(db)] == [("c1", "c")]
    assert outboxd.dead_letters() == []
    assert all(f"{key}1" in outboxd.run("history").stdout for key in "abc")


def test_retention_empties_then_forgets_only_what_was_processed(callbacks, outboxd, db):
    callbacks.inbox(keep_processed="1d", remember_ids="10d")
    outboxd.configure({"inbox replies": {"plugin": "none"}})
    db.execute("""INSERT INTO outboxd.inbox (inbox, message_id, payload, received_at, processed_at, quarantined_at)
                  SELECT inbox, id, 'text', now() - interval '999d', now() - processed::interval, quarantined
                  FROM unnest('{payments,replies,unconfigured}'::text[]) inbox,
                       (VALUES ('pending', NULL, NULL), ('quarantined', NULL, now() - interval '999d'),
                               ('fresh', '23h', NULL), ('older', '9d', NULL), ('oldest', '998d', NULL))
                           AS message (id, processed, quarantined)""")
    db.execute("INSERT INTO outboxd.inbox (inbox, message_id, processed_at)"
               " SELECT 'payments', n, now() - interval '11d' FROM generate_series(1, 12000) n")
    callbacks.start()
    kept = dict.fromkeys(["pending", "quarantined", "fresh", "older", "oldest"], "text")
    expected = {"unconfigured": kept, "replies": {**kept, "oldest": None},
                "payments": {"pending": "text", "quarantined": "text", "fresh": "text", "older": None}}

    def is_as_expected():
        return dict(db.rows("SELECT inbox, jsonb_object_agg(message_id, payload) FROM outboxd.inbox GROUP BY 1")) \
            == expected

    wait_for(is_as_expected, "retention")
    holds_for(1.2, is_as_expected)
    assert callbacks.stripe("older") == callbacks.stripe("oldest") == 200
    assert [message_id for message_id, _ in take(db)] == ["pending", "oldest"]


def test_the_grants_of_init_are_enough(callbacks, outboxd, db):
    application, relay = db.create_role(), db.create_role()
    outboxd.init("--worker", application, "--relay", relay)
    outboxd.configure({"database": {"url": db.url_for(relay)}})
    callbacks.inbox(max_attempts=1)
    daemon = callbacks.start()
    wait_for_inbox(outboxd, receivers=1)
    assert callbacks.stripe("evt") == 200
    fail_all(db, user=application)
    outboxd.run("dlq", "replay", "evt")
    with db.connect(application) as worker:
        assert len(take(worker)) == 1
        assert worker.execute("SELECT outboxd.first_time('billing', 'evt')").fetchone() == (True,)
    assert "warning" not in daemon.log
