"""The benchmark's events. Each follows from its number, so PostgreSQL can make them and arrivals.c can check them."""

import os
import random
from dataclasses import dataclass

from support import Database

# Payloads are cut from random hex, so that compression flatters nobody.
POOL = random.Random(1).randbytes(256 * 1024).hex()
ENVELOPE_BYTES = len('{"data":""}')
EVENTS_PER_TRANSACTION = 100
TOPIC_PREFIX = "outbox.event."


@dataclass(frozen=True)
class Table:
    """`insert` is a statement up to its SELECT, which gives an id, a topic, a key and a payload."""

    name: str
    insert: str
    topic_prefix: str = TOPIC_PREFIX  # The part of the topic's name that the row itself must hold.


NATIVE = Table("outboxd.outbox", "INSERT INTO outboxd.outbox (id, topic, key, payload)")


@dataclass(frozen=True)
class Events:
    """Events 1 to `count`. Event n has key n % keys (none if `keys` is 0), and topic n % topics."""

    count: int
    keys: int = 10_000
    size: int = 300
    topics: int = 1
    partitions: int = 6

    @property
    def payload_bytes(self) -> int:
        return self.size + (self.size - ENVELOPE_BYTES) % 2

    def topic_names(self, stream: str) -> list[str]:
        return [f"{TOPIC_PREFIX}{stream}.{number}" for number in range(self.topics)]

    def insert(self, table: Table, stream: str, number: str) -> str:
        """The statement that writes the event whose number is the SQL expression `number`; FROM may follow."""
        key = f"'key-' || {number} % {self.keys}" if self.keys else "NULL"
        body = (f"substr(bench_pool(), ({number} * 7919 % {len(POOL) // 4})::int + 1, "
                f"{(self.payload_bytes - ENVELOPE_BYTES) // 2})")
        return (f"{table.insert} SELECT lpad(to_hex({number}), 32, '0')::uuid, "
                f"'{table.topic_prefix}{stream}.' || {number} % {self.topics}, {key}, "
                f"""'{{"data":"' || encode({body}, 'hex') || '"}}'""")

    def load(self, database: Database, table: Table = NATIVE, stream: str = "bench") -> None:
        """Writes the whole backlog; `stream` becomes part of the topics' names."""
        database.execute("CHECKPOINT")
        database.execute("SET plan_cache_mode = force_generic_plan")  # Planning evaluates the pool, which is slow.
        database.execute(f"""
            DO $$ BEGIN
                FOR lowest IN 1..{self.count} BY {EVENTS_PER_TRANSACTION} LOOP
                    SET LOCAL synchronous_commit = off;
                    {self.insert(table, stream, "n")}
                    FROM generate_series(lowest::bigint, least(lowest + {EVENTS_PER_TRANSACTION - 1}, {self.count})) n;
                    COMMIT;
                END LOOP;
            END $$""")
        database.execute("SELECT pg_current_xact_id(), pg_switch_wal()")  # Puts the rest of it on disk.
        os.sync()  # Or the round's commits would queue behind the writing of the backlog and of earlier rounds.

    def write_openers(self, database: Database, table: Table, stream: str) -> None:
        """Writes an event for each topic that is not counted: the last group of its id is 0."""
        database.execute(f"{table.insert} SELECT (left(gen_random_uuid()::text, 24) || repeat('0', 12))::uuid, "
                         f"'{table.topic_prefix}{stream}.' || t, 'opener', '{{}}' "
                         f"FROM generate_series(0, {self.topics - 1}) t")


def install_pool(database: Database) -> None:
    """Call this once in a database before writing events to it."""
    database.execute(f"CREATE FUNCTION bench_pool() RETURNS bytea IMMUTABLE RETURN '\\x{POOL}'::bytea")
