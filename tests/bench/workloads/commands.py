"""Every command and SQL function that users call, on nearly empty tables and on full ones."""

import time
from collections.abc import Iterator
from functools import partial

from support import Database, Outboxd
from support.scripted import Scripted

from ..framework import OURS, Bench, Contenders, Figures, workload
from .operations import median_ms

ROWS_A_KEY = 10


def fill(outboxd: Outboxd, db: Database, rows: int) -> None:
    """That many pending events, kept deliveries, pending and processed messages and seen ids; a tenth as many dead."""
    Scripted(outboxd, max_in_flight=4096, keep_delivered="90d").answer_all("rejected")
    db.execute("INSERT INTO outboxd.outbox (topic, key, payload) "
               f"SELECT 'dead', 'dead-' || n, '{{}}' FROM generate_series(1, {rows // 10}) n")
    outboxd.drain(expect=1, timeout=600)
    key_and_payload = f"'key-' || n % {rows // ROWS_A_KEY}, repeat('x', 300) FROM generate_series(1, {rows}) n"
    db.execute(f"INSERT INTO outboxd.outbox (topic, key, payload) SELECT 'orders', {key_and_payload}")
    db.execute("INSERT INTO outboxd.delivered (outbox, transport, id, topic, delivered_at, key, payload) SELECT "
               f"'outboxd.outbox', 'main', gen_random_uuid(), 'orders', now() - ({rows} - n) * interval '1s', "
               + key_and_payload)
    for name, processed_at in (("old", "now()"), ("new", "NULL::timestamptz")):
        db.execute("INSERT INTO outboxd.inbox (inbox, message_id, processed_at, key, payload) "
                   f"SELECT 'payments', '{name}-' || n, {processed_at}, {key_and_payload}")
    db.execute(f"INSERT INTO outboxd.seen SELECT 'billing', gen_random_uuid() FROM generate_series(1, {rows})")
    db.execute("CHECKPOINT")


def time_functions(db: Database, rows: int) -> Figures:
    calls = {
        "publish": "outboxd.publish('orders', 'key', '{}')",
        "first_time": "outboxd.first_time('billing', gen_random_uuid())",
        "inbox_take_1": "outboxd.inbox_take('payments', 1)",
        "inbox_take_10": "outboxd.inbox_take('payments', 10)",
        "inbox_fail": f"outboxd.inbox_fail('payments', 'new-{rows}', 'no such order')",
        "inbox_status": "outboxd.inbox_status()",
        "form": f"outboxd.form(repeat('note=caf%C3%A9+au+lait&', {rows // 100}))",
    }
    return {f"{name}_ms": median_ms(partial(db.rows, f"SELECT * FROM {call}")) for name, call in calls.items()}


def time_commands(outboxd: Outboxd, db: Database) -> Figures:
    dead, newest = (str(db.value(f"SELECT id FROM outboxd.outbox ORDER BY seq {end} LIMIT 1")) for end in ("", "DESC"))
    commands = {
        "init": "init", "check": "check", "status": "status", "list": "list --limit 100", "list_all": "list",
        "list_key": "list --key key-7", "show": f"show {newest}", "history": "history --limit 100",
        "history_key": "history --key key-7", "dlq_list": "dlq list", "pause": "pause main", "resume": "resume main",
        "retry_now": "retry-now", "skip": f"skip {newest} --yes", "replay_one": f"dlq replay {dead}",
        "resend": "resend --since 10min --yes", "erase": "erase --key key-7 --yes",
        "discard_all": "dlq discard --all --yes",
    }
    figures = {}
    for name, command in commands.items():
        start = time.monotonic()
        outboxd.run(*command.split(), timeout=600)
        figures[f"{name}_ms"] = (time.monotonic() - start) * 1000
    return figures


@workload("commands", "Commands and SQL functions, beside 1,000 and 1,000,000 rows", headline="status_ms", max_rounds=1)
def commands(bench: Bench) -> Iterator[Contenders]:
    def play(rows: int) -> Figures:
        with bench.outboxd() as (outboxd, db):
            fill(outboxd, db, rows)
            return {**time_functions(db, rows), **time_commands(outboxd, db)}

    yield {f"{OURS}, small": partial(play, 1000), f"{OURS}, large": partial(play, max(bench.scaled(1_000_000), 1000))}
