"""What migrations, maintenance and the application's own updates do to a polled table."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Optional

import psycopg

from .outboxd import Outboxd
from .postgres import Connection, Database
from .process import unique_name
from .writer import Event


@dataclass(frozen=True)
class Migration:
    run: Callable[["PollMigrator"], None]
    may_stop: bool  # If not, the relays must go on with no help.


MIGRATIONS: list[Migration] = []


def migration(may_stop: bool = False) -> Callable[[Callable[["PollMigrator"], None]], None]:
    return lambda run: MIGRATIONS.append(Migration(run, may_stop))


class PollMigrator:
    """Creates the table `polled` and its section; run `init` next. Give `insert` to a Writer.

    The table's ids are serial numbers, which come again after a truncation. So each payload starts with the writer's
    own id for the event, and every update makes it longer. `judge` turns the payloads that arrived back into those ids.
    """

    def __init__(self, db: Database, outboxd: Outboxd, meanwhile: Callable[[], object], seed: int = 1) -> None:
        self.db, self.meanwhile = db, meanwhile
        self.chance = random.Random(seed)
        self.removed_ids: set[str] = set()
        self.repair: Optional[Callable[[], object]] = None  # For the last migration, if that stopped the outbox.
        self._updates: dict[str, str] = {}
        self._payload, self._payload_type = "payload", "text"
        db.execute("""CREATE SEQUENCE polled_numbers;
                      CREATE TABLE polled (topic text, key text, payload text, sent boolean, note text,
                                           id bigint PRIMARY KEY DEFAULT nextval('polled_numbers'))""")
        outboxd.configure({"outbox polled": {"table": "polled"}})

    @staticmethod
    def insert(connection: Connection, events: Sequence[Event]) -> None:
        try:
            for event in events:
                connection.execute("INSERT INTO polled VALUES (%s, %s, %s)", [event.topic, event.key, event.id],
                                   prepare=False)
        except psycopg.errors.UndefinedTable as error:
            raise psycopg.OperationalError("the application tries again") from error

    def judge(self, payloads: Iterable[str]) -> list[str]:
        """Asserts that every update arrived. Returns the ids in order, without those that the application removed."""
        arrived = list(payloads)
        missing = {payload for id, payload in self._updates.items() if id not in self.removed_ids}.difference(arrived)
        assert not missing, f"{len(missing)} updates never arrived: {sorted(missing)[:5]}"
        return [id for id in (payload.rstrip("+") for payload in arrived) if id not in self.removed_ids]

    def _run(self, statements: str, *more: str) -> list[tuple[Any, ...]]:
        """One transaction, which may lose a deadlock to a writer or a relay. Returns the first part's rows."""
        while True:
            try:
                with self.db.connect() as connection:
                    cursor = connection.execute(statements)
                    while cursor.nextset():
                        pass
                    rows = cursor.fetchall() if cursor.description else []
                    for statement in more:
                        connection.execute(statement)
                self.meanwhile()
                return rows
            except psycopg.errors.DeadlockDetected:
                pass

    @property
    def _text(self) -> str:
        return f"convert_from({self._payload}, 'UTF8')" if self._payload_type == "bytea" else self._payload

    def _some_pending_rows(self) -> str:
        return f"sent IS NOT TRUE AND id % 3 = {self.chance.randrange(3)}"

    def _note_removed(self, rows: list[tuple[Any, ...]]) -> None:
        self.removed_ids.update(payload.rstrip("+") for payload, in rows)

    def _replace(self, partitioned: bool, copies: bool) -> str:
        """Returns the name that the old table gets."""
        new, old = unique_name("new"), unique_name("old")
        partitions = [f"CREATE TABLE {new}_{n} PARTITION OF {new} FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
                      for n in range(2 * partitioned)]
        self._run("LOCK polled",
                  f"CREATE TABLE {new} (LIKE polled INCLUDING ALL) {'PARTITION BY HASH (id)' * partitioned}",
                  *partitions, f"INSERT INTO {new} SELECT * FROM polled WHERE {copies} AND sent IS NOT TRUE",
                  f"ALTER TABLE polled RENAME TO {old}; ALTER TABLE {new} RENAME TO polled")
        return old

    @migration()
    def update_pending_rows(self) -> None:
        for _ in range(10):
            rows = self._run(f"UPDATE polled SET {self._payload} = {self._payload} || '+' "
                             f"WHERE {self._some_pending_rows()} RETURNING {self._text}")
            self._updates.update((payload.rstrip("+"), payload) for payload, in rows)

    @migration()
    def touch_pending_rows(self) -> None:
        for _ in range(10):
            self._run(f"UPDATE polled SET note = random() WHERE {self._some_pending_rows()}")

    @migration()
    def cancel_pending_rows(self) -> None:
        self._note_removed(self._run(f"DELETE FROM polled WHERE {self._some_pending_rows()} RETURNING {self._text}"))

    @migration()
    def truncate_and_restart(self) -> None:
        self._note_removed(self._run(f"LOCK polled; SELECT {self._text} FROM polled WHERE sent IS NOT TRUE",
                                     "TRUNCATE polled; ALTER SEQUENCE polled_numbers RESTART"))

    @migration()
    def repack(self) -> None:
        self.db.execute("VACUUM FULL polled")

    @migration()
    def add_and_drop_column(self) -> None:
        self._run("ALTER TABLE polled ADD spare float DEFAULT random()")
        self._run("ALTER TABLE polled DROP spare")

    @migration()
    def retype_payload(self) -> None:
        to_bytes = self._payload_type == "text"
        conversion = f"convert_to({self._text}, 'UTF8')" if to_bytes else self._text
        self._run(f"ALTER TABLE polled ALTER {self._payload} TYPE {'bytea' if to_bytes else 'text'} USING {conversion}")
        self._payload_type = "bytea" if to_bytes else "text"

    @migration()
    def rename_payload(self) -> None:
        name = "content_as_written" if self._payload == "payload" else "payload"
        self._run(f"ALTER TABLE polled RENAME {self._payload} TO {name}")
        self._payload = name

    @migration()
    def rename_table_and_back(self) -> None:
        self._run("ALTER TABLE polled RENAME TO elsewhere")
        self._run("ALTER TABLE elsewhere RENAME TO polled")

    @migration()
    def swap_for_a_copy(self) -> None:
        self._replace(partitioned=False, copies=True)

    @migration()
    def repartition(self) -> None:
        self._replace(partitioned=True, copies=True)

    @migration(may_stop=True)
    def swap_for_an_empty_table(self) -> None:
        old = self._replace(partitioned=False, copies=False)
        self.repair = lambda: self._run(f"INSERT INTO polled SELECT * FROM {old} WHERE sent IS NOT TRUE")

    @migration(may_stop=True)
    def detach_a_partition(self) -> None:
        query = ("SELECT relid::text, pg_get_expr(relpartbound, relid) FROM pg_class, pg_partition_tree('polled') "
                 "WHERE oid = relid AND relispartition LIMIT 1")
        for partition, bounds in self.db.rows(query):
            self._run(f"ALTER TABLE polled DETACH PARTITION {partition}",
                      f"CREATE TABLE {unique_name('new')} PARTITION OF polled {bounds}")
            self.repair = lambda: self._run(f"INSERT INTO polled SELECT * FROM {partition} WHERE sent IS NOT TRUE")
