"""Debezium's outbox table, for tests of logical capture."""

from collections.abc import Sequence
from typing import Any, Optional

from .outboxd import Outboxd, read_json_lines
from .postgres import Connection, Database
from .waiting import wait_for
from .writer import Event, Writer

COLUMNS = ("id uuid NOT NULL, aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL, "
           "type varchar(255) NOT NULL, payload jsonb")
TABLE = f"CREATE TABLE outbox ({COLUMNS}, PRIMARY KEY (id))"


def insert(connection: Connection, events: Sequence[Event]) -> None:
    with connection.cursor().copy("COPY outbox (id, aggregatetype, aggregateid, type, payload) FROM STDIN") as copy:
        for event in events:
            copy.write_row((event.id, event.topic, event.key, event.type or "Happened", event.payload))


def configure(outboxd: Outboxd, writer: Writer) -> None:
    """Has the writer use `outbox`, and captures that into a file. Slots are the cluster's, so each has its own name."""
    writer.insert = insert
    outboxd.configure({"outbox legacy": {"table": "outbox", "capture": "logical", "slot": writer.database.name}})
    outboxd.transport(plugin="file", path=outboxd.directory / "out")


def arrived(outboxd: Outboxd, field: Optional[str] = None) -> list[Any]:
    events = read_json_lines(outboxd.directory / "out")
    return [event[field] for event in events] if field else events


def only_spool(outboxd: Outboxd) -> None:
    """Unrouted events stay in the spool, which shows exactly what capture did: it may repeat nothing."""
    outboxd.transport(topics="nothing")


def spooled(db: Database) -> list[str]:
    return [event_id for (event_id,) in db.rows("SELECT id::text FROM outboxd.outbox ORDER BY seq")]


def wait_until_captured(db: Database, timeout: float = 60) -> None:
    end = db.value("SELECT pg_current_wal_lsn()")
    wait_for(lambda: db.count(f"outboxd.capture WHERE lsn >= '{end}'"), "capture to catch up", timeout)
