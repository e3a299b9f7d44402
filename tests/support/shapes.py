"""Outbox tables as applications have them, each with the ini lines that it needs."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .outboxd import Outboxd
from .postgres import Connection, Database
from .writer import Event, Writer

FIELDS: dict[str, Callable[[Event], object]] = {
    "id": lambda event: event.id,
    "topic": lambda event: event.topic,
    "key": lambda event: event.key,
    "type": lambda event: event.type,
    "payload": lambda event: event.payload,
    "headers": lambda event: None if event.headers is None else json.dumps(event.headers),
    "wrapped_id": lambda event: json.dumps(event.id),
}


@dataclass(frozen=True)
class Shape:
    table: str
    ddl: str
    columns: Mapping[str, str]  # From the column, as SQL spells it, to one of FIELDS.
    settings: Mapping[str, str] = field(default_factory=dict)
    pending: str = "true"

    def insert(self, connection: Connection, events: Sequence[Event]) -> None:
        names, places = ", ".join(self.columns), ", ".join(["%s"] * len(self.columns))
        connection.cursor().executemany(f"INSERT INTO {self.table} ({names}) VALUES ({places})",
                                        [[FIELDS[name](event) for name in self.columns.values()] for event in events])

    def create(self, db: Database, outboxd: Outboxd, name: str = "legacy", **settings: object) -> Writer:
        """Makes the table and its section, but does not run `init`."""
        db.execute(self.ddl)
        outboxd.configure({f"outbox {name}": {"table": self.table, **self.settings, **settings}})
        return Writer(db, insert=self.insert)

    def count_pending(self, db: Database) -> int:
        return db.count(f"{self.table} WHERE {self.pending}")

    def written_id(self, line: Mapping[str, str]) -> str:
        """The ledger's id for a line of the file plugin. Where the table draws its own ids, the payload holds it."""
        return str(json.loads(line["payload"])) if "wrapped_id" in self.columns.values() else line["id"]


AGGREGATE = Shape(
    "outbox",
    """CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text,
           payload jsonb, created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz,
           attempts integer NOT NULL DEFAULT 0, next_attempt_at timestamptz NOT NULL DEFAULT now(), last_error text);
       CREATE INDEX ON outbox (created_at) WHERE published_at IS NULL""",
    {"id": "id", "aggregatetype": "topic", "aggregateid": "key", "type": "type", "payload": "payload"},
    pending="published_at IS NULL")

EVENT_KEY = Shape(
    "outbox_events",
    """CREATE TABLE outbox_events (id uuid PRIMARY KEY, aggregate_id uuid DEFAULT gen_random_uuid(), topic text,
           event_key text, payload jsonb, occurred_at timestamp DEFAULT now(), published_at timestamp,
           attempts smallint DEFAULT 0)""",
    {"id": "id", "topic": "topic", "event_key": "key", "payload": "payload"}, pending="published_at IS NULL")

SERIAL = Shape(
    "outbox",
    "CREATE TABLE outbox (id bigserial PRIMARY KEY, event_type text, payload jsonb, dispatched_at timestamptz)",
    {"event_type": "key", "payload": "wrapped_id"}, {"key_column": "event_type"}, "dispatched_at IS NULL")

PRISMA = Shape(
    '"OutboxMessage"',
    """CREATE TYPE "OutboxStatus" AS ENUM ('PENDING', 'PUBLISHED', 'FAILED');
       CREATE TABLE "OutboxMessage" (id text PRIMARY KEY, "routingKey" text NOT NULL, payload jsonb NOT NULL,
           headers jsonb, status "OutboxStatus" NOT NULL DEFAULT 'PENDING', attempts integer NOT NULL DEFAULT 0,
           "lastError" varchar(12), "publishedAt" timestamp(3), "createdAt" timestamp(3) NOT NULL DEFAULT now())""",
    {"id": "id", '"routingKey"': "key", "payload": "payload", "headers": "headers"},
    {"key_column": "routingKey", "pending_when": "status = 'PENDING'",
     "set_published": """status = 'PUBLISHED', "publishedAt" = now()"""},
    "status = 'PENDING'")

EVENTUATE = Shape(
    "eventuate.message",
    """CREATE SCHEMA eventuate;
       CREATE TABLE eventuate.message (id varchar(1000) PRIMARY KEY, destination text NOT NULL, headers text,
           payload text NOT NULL, published smallint DEFAULT 0,
           creation_time bigint DEFAULT extract(epoch FROM now()) * 1000)""",
    {"id": "id", "destination": "key", "headers": "headers", "payload": "payload"}, {"key_column": "destination"},
    "published = 0")

DEBEZIUM = Shape(
    "outbox",
    """CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL,
           aggregateid varchar(255) NOT NULL, type varchar(255), payload jsonb)""",
    AGGREGATE.columns)

PARTITIONED = Shape(
    "events",
    """CREATE TABLE events (id uuid NOT NULL, topic text, key text, payload json, sent boolean DEFAULT false,
           created_at timestamptz DEFAULT now()) PARTITION BY HASH (id);
       CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
       CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1) PARTITION BY LIST (topic);
       CREATE TABLE events_1_all PARTITION OF events_1 DEFAULT""",
    {"id": "id", "topic": "topic", "key": "key", "payload": "payload"}, pending="NOT sent")

# Beside awkward names, it has those that the relay's own statements use.
AWKWARD = Shape(
    '"my-app"."Outgoing {table} \'Events\'"',
    """CREATE SCHEMA "my-app";
       CREATE TABLE "my-app"."Outgoing {table} 'Events'" ("Event ""Id" text, "select" text, "offset" text, "Body" text,
           headers json, seq text, e text, p text, state varchar(9) DEFAULT 'new', attempts bigint, event_id text)""",
    {'"Event ""Id"': "id", '"select"': "topic", '"offset"': "key", '"Body"': "payload", "headers": "headers"},
    {"id_column": 'Event "Id', "topic": "{select}",
     "key_column": "offset", "set_published": "state = 'done' -- as before",
     "pending_when": "state IN ('new', 'again') OR seq = '{seq}' -- the old worker's rule"},
    "state <> 'done'")

SHAPES = {"aggregate": AGGREGATE, "event_key": EVENT_KEY, "serial": SERIAL, "prisma": PRISMA, "eventuate": EVENTUATE,
          "debezium": DEBEZIUM, "partitioned": PARTITIONED, "awkward": AWKWARD}


def adopt(outboxd: Outboxd, db: Database, capture: str, table: str = "outbox", **settings: object) -> None:
    """Adds a section for a table that is polled or captured. Slots are the cluster's, so each has its own name."""
    section: dict[str, object] = {"table": table, "capture": capture, "slot": f"{db.name}_{table}", **settings}
    outboxd.configure({f"outbox {table}": section})
