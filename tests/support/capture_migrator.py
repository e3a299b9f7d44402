"""What migrations, maintenance and mistakes do to a captured table, its publication and its slot."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Optional

from . import captured
from .outboxd import Outboxd
from .postgres import Database
from .process import unique_name
from .waiting import wait_for

PARTITION_SIZE = 10**9


@dataclass(frozen=True)
class Migration:
    run: Callable[["CaptureMigrator"], None]
    may_leave_gap: bool  # If not, it must not stop the capture.
    partitioned: Optional[bool]  # The kind of table that it needs; None for both.
    since: int  # The first PostgreSQL that has it.

    @property
    def name(self) -> str:
        return self.run.__name__


MIGRATIONS: dict[str, Migration] = {}


def migration(may_leave_gap: bool, partitioned: Optional[bool] = None,
              since: int = 14) -> Callable[[Callable[["CaptureMigrator"], None]], Migration]:
    return lambda run: MIGRATIONS.setdefault(run.__name__, Migration(run, may_leave_gap, partitioned, since))


class CaptureMigrator:
    """Creates the table `outbox` for `captured.insert`, and its section; run `init` next.

    The table can be written to throughout a migration, which calls `meanwhile` wherever an insert is most at risk.
    After one that may leave a gap, ask `fault`, and call `repair` if there is one. Rows that left the table are in
    `removed_ids`: a repair cannot send those.
    """

    def __init__(self, db: Database, outboxd: Outboxd, meanwhile: Callable[[], object], partitioned: bool = False,
                 seed: int = 1, name: str = "legacy") -> None:
        self.db, self.outboxd, self.meanwhile, self.partitioned, self.name = db, outboxd, meanwhile, partitioned, name
        self.chance = random.Random(seed)
        self.removed_ids: set[str] = set()
        self._publication = f"outboxd_{name}"
        self._partitions = [0]
        self._version = int(db.value("SHOW server_version_num")) // 10000
        db.execute(f"CREATE SCHEMA shop; CREATE SEQUENCE event_number; {self._create_table()}")
        outboxd.configure({f"outbox {name}": {"table": "outbox", "capture": "logical", "slot": db.name,
                                              "order_column": "n"}})

    @property
    def migrations(self) -> list[Migration]:
        """Those that suit this table and server."""
        return [each for each in MIGRATIONS.values()
                if each.partitioned in (None, self.partitioned) and each.since <= self._version]

    def migrate(self) -> Migration:
        """Runs one at random."""
        chosen = self.chance.choice(self.migrations)
        chosen.run(self)
        return chosen

    def fault(self) -> Optional[str]:
        fault: Optional[str] = self.db.value("SELECT fault FROM outboxd.capture_status() WHERE name = %s", [self.name])
        return fault

    def repair(self) -> None:
        """The manual's way to start afresh, which sends all the table's rows again. No relay may be running."""
        self._wait_for_idle_slot()
        self.outboxd.run("capture", "remove", self.name, "--yes")
        self.outboxd.init()

    def _wait_for_idle_slot(self) -> None:
        wait_for(lambda: not self.db.count(f"pg_replication_slots WHERE slot_name = '{self.db.name}' AND active"),
                 "the slot to be free")

    def _create_table(self) -> str:
        table = f"CREATE TABLE outbox (n bigint NOT NULL DEFAULT nextval('event_number'), {captured.COLUMNS})"
        if not self.partitioned:
            return table
        return "; ".join([f"{table} PARTITION BY RANGE (n)", *(
            f"CREATE TABLE outbox_{n} PARTITION OF outbox {self._bounds(n)}" for n in self._partitions)])

    @staticmethod
    def _bounds(number: int) -> str:
        return f"FOR VALUES FROM ({number * PARTITION_SIZE}) TO ({(number + 1) * PARTITION_SIZE})"

    @property
    def _leaf(self) -> str:
        """Where inserts go."""
        return f"outbox_{self._partitions[-1]}" if self.partitioned else "outbox"

    def _steps(self, *steps: str) -> None:
        """Each is a transaction."""
        for step in steps:
            self.db.execute(step)
            self.meanwhile()

    def _alter_publication(self, *changes: str) -> None:
        self._steps(*(f"ALTER PUBLICATION {self._publication} {change}" for change in changes))

    def _remove_rows(self, table: str, statements: str) -> None:
        with self.db.connect() as connection:
            connection.execute("LOCK outbox")
            self.removed_ids.update(id for id, in connection.execute(f"SELECT id::text FROM {table}"))
            connection.execute(statements)
        self.meanwhile()

    def _next_partition(self, statements: str) -> None:
        number = self._partitions[-1] + 1
        first = number * PARTITION_SIZE
        self.db.execute(statements.format(name=f"outbox_{number}", bounds=self._bounds(number), first=first))
        self._partitions.append(number)
        self._steps(f"SELECT setval('event_number', {first})")

    def _other_table(self) -> str:
        name = unique_name("other")
        self.db.execute(f"CREATE TABLE {name} (n int)")
        return name

    @migration(may_leave_gap=False)
    def rewrite_storage(self) -> None:
        self._steps("VACUUM FULL outbox", f"CREATE INDEX by_number ON {self._leaf} (n)",
                    f"CLUSTER {self._leaf} USING by_number", "DROP INDEX by_number", "ANALYZE outbox")

    @migration(may_leave_gap=False)
    def freeze_and_rewrite_catalogs(self) -> None:
        catalogs = "pg_publication, pg_publication_rel, pg_inherits"
        self._steps(f"VACUUM FREEZE {catalogs}, pg_class, pg_attribute, pg_depend", f"VACUUM FULL {catalogs}")

    @migration(may_leave_gap=False)
    def repack(self) -> None:
        """As pg_repack does: it fills a copy, then has the two trade their files and TOAST tables."""
        self.db.execute(f"CREATE TABLE repacked (LIKE {self._leaf})")
        both = f"'{self._leaf}'::regclass, 'repacked'::regclass"
        self._steps(f"""
            LOCK outbox; INSERT INTO repacked SELECT * FROM {self._leaf};
            UPDATE pg_class c SET relfilenode = o.relfilenode, reltoastrelid = o.reltoastrelid FROM pg_class o
            WHERE c.oid IN ({both}) AND o.oid IN ({both}) AND o.oid <> c.oid;
            UPDATE pg_depend SET refobjid = c.oid FROM pg_class c
            WHERE c.oid IN ({both}) AND classid = c.tableoid AND objid = c.reltoastrelid""", "DROP TABLE repacked")

    @migration(may_leave_gap=False)
    def add_and_drop_column(self) -> None:
        self._steps("ALTER TABLE outbox ADD spare int", "ALTER TABLE outbox DROP spare")

    @migration(may_leave_gap=False)
    def rewrite_column(self) -> None:
        self._steps("ALTER TABLE outbox ALTER payload TYPE jsonb USING payload::text::jsonb")

    @migration(may_leave_gap=False)
    def truncate(self) -> None:
        self._remove_rows("outbox", "TRUNCATE outbox")

    @migration(may_leave_gap=False)
    def rename_and_move_table_and_back(self) -> None:
        self._steps("ALTER TABLE outbox RENAME TO away; ALTER TABLE away SET SCHEMA shop; "
                    "ALTER TABLE shop.away SET SCHEMA public; ALTER TABLE away RENAME TO outbox")

    @migration(may_leave_gap=False)
    def publish_another_table(self) -> None:
        other = self._other_table()
        self._alter_publication(f"ADD TABLE {other}")
        self._steps(f"INSERT INTO {other} VALUES (1)")
        self._alter_publication("SET TABLE outbox")

    @migration(may_leave_gap=False)
    def change_owners(self) -> None:
        role = self.db.create_role()
        self._steps(f"ALTER TABLE outbox OWNER TO {role}")
        self._alter_publication(f"OWNER TO {role}")

    @migration(may_leave_gap=False, partitioned=True)
    def create_partition(self) -> None:
        self._next_partition("CREATE TABLE {name} PARTITION OF outbox {bounds}")

    @migration(may_leave_gap=False, partitioned=True)
    def attach_empty_partition(self) -> None:
        self._next_partition("CREATE TABLE {name} (LIKE outbox); ALTER TABLE outbox ATTACH PARTITION {name} {bounds}")

    @migration(may_leave_gap=False, partitioned=True)
    def detach_and_drop_partition(self) -> None:
        self.create_partition.run(self)
        oldest = f"outbox_{self._partitions.pop(0)}"
        self._remove_rows(oldest, f"ALTER TABLE outbox DETACH PARTITION {oldest}")
        self._steps(f"DROP TABLE {oldest}")

    @migration(may_leave_gap=False, partitioned=False)
    def swap_for_published_table(self) -> None:
        self._remove_rows("outbox", f"ALTER TABLE outbox RENAME TO {unique_name('archive')}; {self._create_table()}; "
                                    f"ALTER PUBLICATION {self._publication} ADD TABLE outbox")

    @migration(may_leave_gap=True, partitioned=False)
    def swap_and_publish_later(self) -> None:
        self._remove_rows("outbox", f"ALTER TABLE outbox RENAME TO {unique_name('archive')}; {self._create_table()}")
        self._alter_publication("ADD TABLE outbox")

    @migration(may_leave_gap=True)
    def recreate_table(self) -> None:
        self._remove_rows("outbox", f"DROP TABLE outbox; {self._create_table()}")
        self._alter_publication("ADD TABLE outbox")

    @migration(may_leave_gap=True)
    def unpublish_table(self) -> None:
        self._alter_publication("DROP TABLE outbox", "ADD TABLE outbox")

    @migration(may_leave_gap=True)
    def set_other_tables(self) -> None:
        self._alter_publication(f"SET TABLE {self._other_table()}", "SET TABLE outbox")

    @migration(may_leave_gap=True)
    def publish_only_updates(self) -> None:
        self._alter_publication("SET (publish = 'update')", "SET (publish = 'insert')")

    @migration(may_leave_gap=True, partitioned=True)
    def publish_as_partitions(self) -> None:
        self._alter_publication("SET (publish_via_partition_root = false)", "SET (publish_via_partition_root = true)")

    @migration(may_leave_gap=True, since=15)
    def filter_rows(self) -> None:
        self._alter_publication("SET TABLE outbox WHERE (n < 0)", "SET TABLE outbox")

    @migration(may_leave_gap=True, since=15)
    def list_columns(self) -> None:
        self._alter_publication("SET TABLE outbox (id, aggregatetype, aggregateid, payload)", "SET TABLE outbox")

    @migration(may_leave_gap=True, since=15)
    def publish_another_schema(self) -> None:
        self._alter_publication("SET TABLES IN SCHEMA shop", "SET TABLE outbox")

    @migration(may_leave_gap=True)
    def recreate_publication(self) -> None:
        self._steps(f"DROP PUBLICATION {self._publication}",
                    f"CREATE PUBLICATION {self._publication} FOR TABLE outbox "
                    "WITH (publish = 'insert', publish_via_partition_root = true)")

    @migration(may_leave_gap=True)
    def rename_publication(self) -> None:
        self._steps(f"ALTER PUBLICATION {self._publication} RENAME TO away",
                    f"ALTER PUBLICATION away RENAME TO {self._publication}")

    @migration(may_leave_gap=True, partitioned=True)
    def unlog_partition(self) -> None:
        self._steps(f"ALTER TABLE {self._leaf} SET UNLOGGED", f"ALTER TABLE {self._leaf} SET LOGGED")

    @migration(may_leave_gap=True, partitioned=True)
    def create_unlogged_partition(self) -> None:
        self._next_partition("CREATE UNLOGGED TABLE {name} PARTITION OF outbox {bounds}")
        self._steps(f"ALTER TABLE {self._leaf} SET LOGGED")

    @migration(may_leave_gap=True)
    def advance_slot(self) -> None:
        """Does nothing while a relay holds the slot."""
        self.meanwhile()
        self._steps(f"""DO $$BEGIN PERFORM pg_replication_slot_advance('{self.db.name}', pg_current_wal_flush_lsn());
                        EXCEPTION WHEN object_in_use THEN NULL; END$$""")
