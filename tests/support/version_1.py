"""A database as release 0.1 left it: its schema, and what its `init` granted."""

from .outboxd import ROOT
from .postgres import Database

STEPS = ["version", "outbox", "relay", "inbox", "delivery", "adoption", "capture"]

WRITER = """GRANT USAGE ON SCHEMA outboxd TO {role}; GRANT INSERT ON outboxd.outbox, outboxd.seen TO {role};
    GRANT SELECT, UPDATE ON outboxd.inbox TO {role}; GRANT SELECT ON outboxd.inbox_state TO {role}"""
RELAY = """GRANT USAGE ON SCHEMA outboxd TO {role};
    GRANT SELECT ON outboxd.schema_version, outboxd.outbox_seq_seq TO {role};
    GRANT SELECT, INSERT, UPDATE, DELETE ON outboxd.outbox, outboxd.relay, outboxd.doubt, outboxd.parked, outboxd.inbox,
        outboxd.inbox_receiver, outboxd.capture TO {role};
    GRANT SELECT, INSERT, UPDATE ON outboxd.transport, outboxd.origin, outboxd.inbox_state TO {role};
    GRANT SELECT, UPDATE ON outboxd.orders TO {role}; GRANT SELECT, INSERT, DELETE ON outboxd.delivered TO {role};
    GRANT SELECT, INSERT ON outboxd.action TO {role}"""


def schema() -> str:
    """As it was released. New databases get its one row of outboxd.origin in version 2, on any server."""
    after = "CREATE TABLE outboxd.origin (outbox text PRIMARY KEY, origin text NOT NULL);\n"
    return "".join((ROOT / f"src/store/sql/schema/{step}.sql").read_text() for step in STEPS).replace(
        after, after + "INSERT INTO outboxd.origin VALUES ('', outboxd.current_origin());\n")


def install(db: Database) -> None:
    db.execute(schema())
