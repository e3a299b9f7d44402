"""The operator's commands, run with no more than the grants of `init --relay`."""

import base64
import json
import signal

import psycopg
import pytest

from support import free_port, holds_for, read_json_lines, wait_for
from support.endpoint import Endpoint, Reply
from support.scripted import Scripted, script
from support.shapes import SHAPES

HOSTILE = "o'Brien\\ {table} %s ş\""


@pytest.fixture(autouse=True)
def role(outboxd, db):
    name = db.create_role()
    outboxd.init("--relay", name)
    outboxd.configure({"database": {"url": db.url_for(name)}})
    return name


def as_json(outboxd, *arguments):
    return json.loads(outboxd.run(*arguments, "--json").stdout)


def actions(outboxd, *filters):
    return [entry["action"] for entry in as_json(outboxd, "history", *filters)]


def deliver_to_file(outboxd, **settings):
    path = outboxd.directory / "events.jsonl"
    outboxd.configure({"transport main": None})
    outboxd.transport(plugin="file", path=path, **settings)
    outboxd.drain()
    return read_json_lines(path)


def test_show_and_list_give_each_event_s_whereabouts(outboxd, writer):
    Scripted(outboxd, topics="events", keep_delivered="1d", backoff_base="100d", backoff_cap="100d")
    ids = {}
    for state, key, words in [("delivered", "a", "confirmed"), ("dead", HOSTILE, "rejected"), ("held", HOSTILE, ""),
                              ("retrying", "c", "failed"), ("pending", "c", "")]:
        [ids[state]] = writer.write(key=key, headers=script(words), payload="private")
    [ids["unrouted"]] = writer.write(topic="stray", payload=b"\xff\x00")
    outboxd.start()
    wait_for(lambda: outboxd.status().items() >= {"pending": 2, "retrying": 1, "dead_letters": 1}.items())

    shown = {state: as_json(outboxd, "show", event.upper())["events"][0] for state, event in ids.items()}
    assert {state: event["state"] for state, event in shown.items()} == {state: state for state in ids}
    assert (shown["held"]["waits_behind"], shown["pending"]["waits_behind"]) == (ids["dead"], ids["retrying"])
    assert shown["retrying"].items() >= {"attempts": 1, "error": "as scripted"}.items()
    for state in ("dead", "delivered"):
        assert "private" not in outboxd.run("show", ids[state]).stdout
        assert "\nprivate\n" in outboxd.run("show", ids[state], "--payload").stdout
    [binary] = as_json(outboxd, "show", ids["unrouted"], "--payload")["events"]
    assert base64.b64decode(binary["payload_base64"]) == b"\xff\x00"
    assert "no trace" in outboxd.run("show", HOSTILE, expect=1).stderr

    def listed(*filters):
        return [event["state"] for event in as_json(outboxd, "list", *filters)]

    assert listed() == ["held", "retrying", "pending", "unrouted"]
    assert (listed("--key", HOSTILE), listed("--topic", "st*"), listed("--retrying"), listed("--limit", "1")) == \
        (["held"], ["unrouted"], ["retrying"], ["held"])
    assert ids["pending"] in outboxd.run("list", "--transport", "main").stdout


def test_pause_reaches_running_relays_and_outlasts_them(outboxd, writer, role):
    destination = Scripted(outboxd)
    relay = outboxd.start()
    assert "nearest known is main" in outboxd.run("pause", "mian", expect=2).stderr
    outboxd.run("pause", "main")
    relay.wait_for_log("paused")
    ids = writer.write(3)
    relay.stop()
    outboxd.start().wait_for_log("lanes")
    holds_for(0.5, lambda: not destination.sends(), "the pause")
    assert "`outboxd resume main`" in outboxd.run("status", "--check", expect=1).stdout
    outboxd.run("resume", "main")
    destination.wait_for(ids)
    assert "was not paused" in outboxd.run("resume", "main").stdout
    assert [(entry["action"], entry["role"]) for entry in as_json(outboxd, "history")] == \
        [("pause", role), ("resume", role)]


@pytest.mark.parametrize("on_dead_letter", ["hold", "continue"])
def test_skip_takes_an_event_out_of_a_relay_s_memory(outboxd, writer, db, on_dead_letter):
    destination = Scripted(outboxd, on_dead_letter=on_dead_letter, reply_inbox="replies")
    outboxd.run("pause", "main")
    first, skipped, last = writer.write(3)
    outboxd.start().wait_for_log("lanes")
    outboxd.run("skip", skipped)
    outboxd.run("skip", skipped, expect=1)
    outboxd.run("resume", "main")
    outboxd.wait_for_status(pending=0, dead_letters=1, held=int(on_dead_letter == "hold"))
    assert [letter["id"] for letter in as_json(outboxd, "dlq", "list", "--class", "skipped")] == [skipped]
    assert db.value("SELECT headers ->> 'class' FROM outboxd.inbox WHERE message_id LIKE %s", [f"{skipped}/%"]) == \
        "skipped"
    outboxd.run("dlq", "discard", skipped, "--yes")
    destination.wait_for([last])
    assert destination.ids() == [first, last]
    assert actions(outboxd, skipped) == ["skip", "discard"]
    assert "discard" in outboxd.run("show", skipped).stdout


def test_an_event_that_is_skipped_while_it_is_sent_is_reported_once(outboxd, writer, db):
    destination = Scripted(outboxd, reply_inbox="replies", timeout="1h", on_unknown="dead_letter")
    outboxd.configure({"outboxd": {"shutdown_timeout": "4s"}})
    [event] = writer.write(headers=script("hang"))
    relay = outboxd.start()
    wait_for(destination.sends, "the send")
    outboxd.run("skip", event)
    assert relay.stop() == 0
    assert db.value("SELECT error FROM outboxd.parked") == "the send was cancelled"
    assert db.count("outboxd.inbox") == 1


def test_retry_now_ends_the_chosen_backoffs(outboxd, writer):
    destination = Scripted(outboxd, backoff_base="100d", backoff_cap="100d")
    ids = writer.write(2, keys=2, headers=script("failed confirmed"))
    outboxd.start()
    outboxd.wait_for_status(retrying=2)
    assert "1 event," in outboxd.run("retry-now", "--key", "key1").stdout
    destination.wait_for(ids[1:])
    assert destination.ids() == ids[1:]
    outboxd.run("retry-now")
    destination.wait_for(ids)


def test_an_event_that_may_have_arrived_keeps_its_doubt_and_its_wait(outboxd, writer, db):
    destination = Scripted(outboxd, timeout="1h")
    [event] = writer.write(headers=script("rejected"))
    outboxd.drain(expect=1)
    db.execute("UPDATE outboxd.parked SET may_have_arrived = true, state = 'waiting', next_attempt_at = now() + '2h'")
    outboxd.run("retry-now")
    assert 3500 < db.value("SELECT extract(epoch FROM next_attempt_at - now()) FROM outboxd.parked") < 3600
    outboxd.run("skip", event)
    outboxd.run("dlq", "replay", event)
    destination.answer_all("confirmed")
    outboxd.drain()
    assert [send.may_have_arrived for send in destination.sends()] == [False, True]


def test_an_event_skipped_in_a_relay_s_hand_is_in_doubt_and_keeps_its_place(outboxd, writer, db):
    destination = Scripted(outboxd, on_unknown="dead_letter")
    ids = writer.write(3)
    db.execute("INSERT INTO outboxd.doubt VALUES ('outboxd.outbox', 'main', gen_random_uuid(), '{[1,3]}')")
    outboxd.run("skip", ids[1])
    db.execute("DELETE FROM outboxd.doubt WHERE relay IS NOT NULL")
    outboxd.run("dlq", "replay", ids[1])
    assert db.rows("SELECT state FROM outboxd.parked") == [("cleared",)]
    outboxd.drain(expect=1)
    outboxd.run("dlq", "replay", "--class", "unknown", ids[1])
    outboxd.drain()
    assert destination.ids() == ids


def test_replay_with_corrections(outboxd, writer, tmp_path):
    Scripted(outboxd)
    [bad] = writer.write(payload="bad", headers={**script("rejected"), "Alias": "old", "kept": "yes"})
    [behind] = writer.write()
    outboxd.drain(expect=1)
    (tmp_path / "good").write_text(HOSTILE + "\r\n")
    for wrong in (["--all", "--new-id"], [bad, "--header", "nameless"], [bad, "--payload", "absent"]):
        outboxd.run("dlq", "replay", *wrong, expect=2)
    correction = [bad, "--payload", "good", "--header", "alias=a=b", "--header", "new=1", "--new-id"]
    outboxd.run("dlq", "replay", *correction, "--dry-run")
    assert as_json(outboxd, "show", bad, "--payload")["events"][0]["payload"] == "bad"

    new_id = outboxd.run("dlq", "replay", *correction).stdout.split()[-1]

    lines = deliver_to_file(outboxd)
    assert [line["id"] for line in lines] == [new_id, behind] and new_id != bad
    assert lines[0]["payload"] == HOSTILE + "\r\n"
    assert lines[0]["headers"] == {"script": "rejected", "Alias": "a=b", "kept": "yes", "new": "1"}
    assert bad in as_json(outboxd, "history", new_id)[0]["remark"]


@pytest.mark.parametrize("content, stored", [(b"\xff\x00", (None, b"\xff\x00")), (b"", ("", None))])
def test_a_corrected_payload_may_be_any_bytes(outboxd, writer, db, tmp_path, content, stored):
    Scripted(outboxd)
    [event] = writer.write()
    outboxd.run("skip", event)
    (tmp_path / "good").write_bytes(content)
    outboxd.run("dlq", "replay", event, "--payload", "good")
    assert db.rows("SELECT payload, payload_bytes FROM outboxd.outbox") == [stored]


def test_resend_repeats_kept_events_in_order_and_once_each(outboxd, writer, db):
    outboxd.transport(plugin="file")
    writer.write(2, topic="old")
    writer.write(5, topic="orders", headers={"a": "b"}, payload=HOSTILE, type="Placed")
    db.execute("UPDATE outboxd.outbox SET foreign_id = '17' WHERE seq = 4")
    writer.write(topic="mail")
    sent = deliver_to_file(outboxd, keep_delivered="30d")
    db.execute("UPDATE outboxd.delivered SET delivered_at = '2020-01-02Z' WHERE topic = 'old'")
    outboxd.transport(keep_delivered="forever")
    outboxd.run("resend", expect=2)
    assert "Would queue 8 " in outboxd.run("resend", "--since", "2020-01-01T00:00Z", "--dry-run").stdout
    assert db.count() == 0

    for _ in range(2):
        outboxd.run("resend", "--since", "1h", "--topic", "o*")
        lines = deliver_to_file(outboxd, keep_delivered="forever")
    assert lines[8:] == sent[2:7] * 2
    assert actions(outboxd, "--until", "2021-01-01") == ["delivered"] * 2
    assert actions(outboxd, "--since", "1h").count("resend") == 2


def test_erase_leaves_no_payload_of_the_key_in_any_table(outboxd, writer, db):
    destination = Scripted(outboxd, keep_delivered="1d", reply_inbox="replies")
    for words in ("confirmed", "rejected", "confirmed"):
        writer.write(key=HOSTILE, payload="private", headers=script(words))
    writer.write(key="other", payload="public")
    outboxd.start()
    outboxd.wait_for_status(pending=0, dead_letters=1, held=1)
    db.execute("UPDATE outboxd.inbox SET payload = 'private' WHERE key = %s", [HOSTILE])

    def tables_with(text):
        tables = [name for (name,) in db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'outboxd'")]
        return {name for name in tables if db.count(f"outboxd.{name} t WHERE strpos(t::text, '{text}') > 0")}

    outboxd.run("erase", "--key", HOSTILE, expect=2)
    assert tables_with("private") == {"outbox", "delivered", "inbox"}
    outboxd.run("erase", "--key", HOSTILE, "--yes")
    assert (tables_with("private"), tables_with("public")) == (set(), {"delivered"})
    assert actions(outboxd, "--key", HOSTILE) == ["erase"]
    destination.wait_for(writer.write(key=HOSTILE))


def test_retention_removes_only_what_is_past_a_written_limit(outboxd, writer, db):
    Scripted(outboxd, "old_name", topics="events", keep_delivered="1d")
    Scripted(outboxd, "archive", topics="invoices", keep_delivered="1d")
    for topic in ("events", "invoices"):
        writer.write(2, key="fine", topic=topic)
        writer.write(2, keys=2, topic=topic, headers=script("rejected"))
    held = writer.write(key="key0")
    outboxd.drain(expect=1)
    db.execute("INSERT INTO outboxd.delivered (outbox, transport, id, topic, delivered_at) "
               "SELECT '', 'old_name', n, 'events', now() - interval '2d' FROM generate_series(1, 11000) n; "
               "UPDATE outboxd.delivered SET delivered_at = now() - interval '2d' WHERE topic = 'invoices'; "
               "UPDATE outboxd.parked SET parked_at = now() - interval '8d' WHERE key = 'key0'")
    assert "dead_letter_retention" in outboxd.run("check").stdout
    outboxd.configure({"transport old_name": None, "transport archive": {"keep_delivered": None}})
    destination = Scripted(outboxd, topics="events", keep_delivered="1d", dead_letter_retention="7d")

    outboxd.drain(expect=1)

    assert destination.ids() == held
    assert db.rows("SELECT topic, count(*) FROM outboxd.delivered GROUP BY 1 ORDER BY 1") == \
        [("events", 3), ("invoices", 2)]
    assert sorted((letter["topic"], letter["key"]) for letter in outboxd.dead_letters()) == \
        [("events", "key1"), ("invoices", "key0"), ("invoices", "key1")]
    assert [entry["by"] for entry in as_json(outboxd, "history") if entry["action"] == "discard"] == ["retention"]


@pytest.mark.parametrize("shape", ["aggregate", "awkward", "partitioned"])
def test_the_commands_serve_an_adopted_table(outboxd, db, role, shape):
    destination = Scripted(outboxd, backoff_base="100d", backoff_cap="100d", keep_delivered="1d")
    writer = SHAPES[shape].create(db, outboxd)
    outboxd.init("--url", db.url, "--relay", role)
    first, skipped, last = writer.write(3)
    destination.answer_all("failed")
    outboxd.start()
    outboxd.wait_for_status(pending=3, retrying=1)
    outboxd.run("skip", skipped)
    assert [event["state"] for event in as_json(outboxd, "list", "--outbox", "legacy")] == ["retrying", "held"]
    destination.answer_all("confirmed")
    outboxd.run("retry-now")
    outboxd.wait_for_status(pending=0, held=1, dead_letters=1)
    outboxd.run("dlq", "discard", "--all", "--yes")
    outboxd.wait_for_status(pending=0, held=0)
    assert [event["state"] for event in as_json(outboxd, "show", last, "--payload")["events"]] == ["delivered"] * 2
    outboxd.run("resend", first)
    wait_for(lambda: destination.ids() == [first, last, first], "the repeat")
    assert "still have 3 rows" in outboxd.run("erase", "--key", "key", "--yes").stdout
    assert "legacy" in outboxd.run("check").stdout


def test_check_shows_every_fault_with_its_remedy(outboxd, db, role, tmp_path):
    outboxd.transport(plugin="file", path=tmp_path / "events", topics="a")
    assert "fault" not in outboxd.run("check").stdout.replace("default", "").replace(str(tmp_path), "")
    db.execute(f"REVOKE DELETE ON outboxd.parked FROM {role}")
    outboxd.transport("second", plugin="file", path=tmp_path / "absent/events", topics="b")
    outboxd.run("check", "--offline")
    result = outboxd.run("check", expect=1)
    assert "DELETE on outboxd.parked" in result.stdout and f"init --relay {role}" in result.stdout
    assert "cannot write to" in result.stdout and "2 faults" in result.stderr
    assert not (tmp_path / "events").exists()
    outboxd.configure({"outboxd": {"listen": free_port()}})
    assert "HOST:PORT" in outboxd.run("check", "--offline", expect=2).stderr


def test_a_writer_can_publish_and_nothing_else(outboxd, db, role):
    application = db.create_role()
    outboxd.init("--url", db.url, "--writer", application)
    with db.connect(application, autocommit=True) as connection:
        connection.execute("SELECT outboxd.publish('t', 'k', 'p'), outboxd.first_time('c', 'm'); "
                           "INSERT INTO outboxd.outbox (topic) VALUES ('t')")
        for statement in ("SELECT payload FROM outboxd.outbox", "DELETE FROM outboxd.outbox", "TABLE outboxd.delivered",
                          "TABLE outboxd.parked", "DELETE FROM outboxd.seen", "DELETE FROM outboxd.inbox",
                          "SELECT outboxd.assume_restored()", "SELECT outboxd.end_expired_leases('0')"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)
    with db.connect(role, autocommit=True) as connection:
        for statement in ("DELETE FROM outboxd.action", "UPDATE outboxd.action SET actor = ''",
                          "TRUNCATE outboxd.outbox",
                          "UPDATE outboxd.delivered SET payload = ''", "DELETE FROM outboxd.transport",
                          "UPDATE outboxd.schema_version SET version = 9", "CREATE TABLE outboxd.mine ()"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


@pytest.mark.tsan
def test_reloads_that_rename_and_reroute_lose_and_reorder_nothing(outboxd, writer, db, tmp_path):
    def route_through(name):
        outboxd.transport(name, plugin="file", path=tmp_path / "events")

    route_through("t0")
    relay = outboxd.start()
    relay.wait_for_log("lanes")
    with writer.traffic(threads=2):
        for number in range(1, 4):
            seen = len(read_json_lines(tmp_path / "events"))
            wait_for(lambda: len(read_json_lines(tmp_path / "events")) > seen + 20, "traffic")
            outboxd.configure({f"transport t{number - 1}": None})
            route_through(f"t{number}")
            relay.send_signal(signal.SIGHUP)
            wait_for(lambda: relay.log.count("reloaded;") == number, "the reload")
    wait_for(lambda: db.count() == 0, "the rest")
    writer.check([line["id"] for line in read_json_lines(tmp_path / "events")], max_duplicates=0)


def test_parked_events_follow_their_topic_to_a_renamed_transport(outboxd, writer):
    Scripted(outboxd, backoff_base="100d", backoff_cap="100d")
    writer.write(2, key="dead", headers=script("rejected"))
    writer.write(2, key="waiting", headers=script("failed"))
    relay = outboxd.start()
    outboxd.wait_for_status(dead_letters=1, retrying=1)
    outboxd.configure({"transport main": None})
    destination = Scripted(outboxd, "renamed")
    destination.answer_all("confirmed")
    relay.send_signal(signal.SIGHUP)
    relay.wait_for_log("reloaded;")
    control = writer.write(key="control")
    destination.wait_for(control)
    assert destination.ids() == control
    outboxd.run("retry-now", "--transport", "renamed")
    outboxd.run("dlq", "replay", "--transport", "renamed")
    outboxd.wait_for_status(pending=0, held=0, dead_letters=0)
    writer.check(destination.ids())


def test_a_reload_keeps_the_wait_that_a_destination_asked_for(outboxd, writer):
    with Endpoint(lambda _: Reply(429, "", {"Retry-After": "3600"})) as endpoint:
        outboxd.transport(plugin="http", url=endpoint.url)
        outboxd.run("retry-now")  # An old order must not count again.
        writer.write()
        relay = outboxd.start()
        relay.wait_for_log("429")
        endpoint.respond = lambda _: Reply()
        relay.send_signal(signal.SIGHUP)
        relay.wait_for_log("reloaded;")
        holds_for(0.5, lambda: not endpoint.accepted, "the wait")
        outboxd.run("retry-now")
        wait_for(lambda: endpoint.accepted, "the event")


def test_a_bad_file_leaves_the_old_configuration_running(outboxd, writer):
    destination = Scripted(outboxd)
    relay = outboxd.start()
    relay.wait_for_log("lanes")
    outboxd.transport(jornal="x")
    relay.send_signal(signal.SIGHUP)
    wait_for(lambda: "jornal" in outboxd.run("status").stdout, "status to show the refusal")
    destination.wait_for(writer.write())
    outboxd.transport(jornal=None)
    relay.send_signal(signal.SIGHUP)
    outboxd.wait_for_status(problems=[])
