"""Throwaway PostgreSQL clusters. OUTBOXD_PG_BINDIR picks the version; the default is Debian's newest."""

import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Optional

import psycopg

from .process import HOST, Process, Server, free_port, key_value_lines, unique_name, unprivileged_user
from .waiting import wait_for

Connection = psycopg.Connection[tuple[Any, ...]]

TEST_SETTINGS = {
    "wal_level": "logical",
    "fsync": "off",  # Tests crash the server, never the kernel.
    "shared_buffers": "64MB",
    "max_connections": "200",
    "max_replication_slots": "40",
    "max_wal_senders": "40",
    "shared_preload_libraries": "pg_stat_statements",
    "dynamic_shared_memory_type": "mmap",  # Leaves nothing in /dev/shm after a crash.
}


def postgres_program(name: str) -> Path:
    chosen = os.environ.get("OUTBOXD_PG_BINDIR")
    if chosen:
        return Path(chosen) / name
    servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    return max(servers, key=lambda path: int(path.parts[-3])).with_name(name)


class Database:
    """One database, reached as the superuser. Its own connection commits each statement and survives restarts."""

    def __init__(self, cluster: "Postgres", name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.url = self.url_for()
        self._connection: Optional[Connection] = None
        self._connected_to: Optional[Process] = None

    def url_for(self, user: str = "postgres", port: Optional[int] = None) -> str:
        """For another role, or through a proxy's or pooler's port."""
        return f"postgresql://{user}@{HOST}:{port or self.cluster.port}/{self.name}"

    def connect(self, user: str = "postgres", autocommit: bool = False) -> Connection:
        return psycopg.connect(self.url_for(user), autocommit=autocommit, client_encoding="UTF8")

    def execute(self, sql: str, params: Any = None) -> psycopg.Cursor[tuple[Any, ...]]:
        if not self._connection or self._connection.closed or self._connected_to is not self.cluster.process:
            self.close()
            self._connection, self._connected_to = self.connect(autocommit=True), self.cluster.process
        return self._connection.execute(sql, params)

    def rows(self, sql: str, params: Any = None) -> list[tuple[Any, ...]]:
        return self.execute(sql, params).fetchall()

    def value(self, sql: str, params: Any = None) -> Any:
        [(value,)] = self.rows(sql, params)
        return value

    def count(self, table: str = "outboxd.outbox") -> int:
        return int(self.value(f"SELECT count(*) FROM {table}"))

    def is_blocking(self, connection: Connection) -> bool:
        """Whether another session waits for one of its locks."""
        return bool(self.rows("SELECT FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))",
                              [connection.info.backend_pid]))

    def create_role(self, options: str = "") -> str:
        """A role that can log in and has no grants. Roles are the cluster's, so the name is unique."""
        name = unique_name("role")
        self.execute(f"CREATE ROLE {name} LOGIN {options}")
        return name

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def drop(self) -> None:
        self.close()
        # FORCE does not end a WAL sender, which outlives its relay by a moment.
        in_use = f"pg_replication_slots WHERE database = '{self.name}' AND active"
        wait_for(lambda: not self.cluster.admin.count(in_use), "the database's slots to be free")
        self.cluster.admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")


class Postgres(Server):
    """A cluster that trusts every login. Before `start`, `write_file` can add keys or replace data/pg_hba.conf."""

    process: Process

    def __init__(self, settings: Optional[Mapping[str, object]] = None, standby_of: Optional["Postgres"] = None,
                 defaults: Mapping[str, object] = TEST_SETTINGS) -> None:
        super().__init__(unprivileged_user())
        self.port = free_port()
        self.data = self.directory / "data"
        self.settings = {**defaults, **(settings or {})}
        self.admin = Database(self, "postgres")
        if standby_of:
            self.run([postgres_program("pg_basebackup"), "--pgdata", self.data, "--dbname", standby_of.admin.url,
                      "--write-recovery-conf", "--checkpoint=fast", "--no-sync"])
        else:
            self.run([postgres_program("initdb"), "--pgdata", self.data, "--username=postgres", "--auth=trust",
                      "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"])

    def start(self) -> None:
        """Starts, or starts again, with `self.settings`."""
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": "", **self.settings}
        self.write_file("data/postgresql.conf", key_value_lines({name: f"'{settings[name]}'" for name in settings}))
        self.process = self.spawn([postgres_program("postgres"), "-D", self.data])
        self.process.wait_until(lambda: "database system is ready to accept" in self.process.log, "PostgreSQL is up")

    def stop(self) -> None:
        self.process.stop(signal.SIGINT)

    def crash(self) -> None:
        """Ends every server process with no checkpoint and no flush: the next start recovers from the WAL."""
        self.process.stop(signal.SIGQUIT)

    def restart(self, settings: Optional[Mapping[str, object]] = None) -> None:
        self.stop()
        self.settings.update(settings or {})
        self.start()

    def create_database(self, options: str = "") -> Database:
        name = unique_name("test")
        self.admin.execute(f"CREATE DATABASE {name} {options}")
        return Database(self, name)

    def close(self) -> None:
        self.admin.close()
        if hasattr(self, "process"):
            self.crash()
        super().close()


class PgBouncer(Server):
    """A pooler in front of one database, in transaction mode unless told otherwise."""

    process: Process

    def __init__(self, database: Database, settings: Optional[Mapping[str, object]] = None) -> None:
        super().__init__(unprivileged_user())
        self.port = free_port()
        self.url = database.url_for(port=self.port)
        target = f"host={HOST} port={database.cluster.port} user=postgres"
        own = {"listen_addr": HOST, "listen_port": self.port, "unix_socket_dir": "", "auth_type": "any",
               "pool_mode": "transaction", "default_pool_size": 2, **(settings or {})}
        self._ini = self.write_file("pgbouncer.ini",
                                    f"[databases]\n{database.name} = {target}\n[pgbouncer]\n{key_value_lines(own)}")

    def start(self) -> None:
        self.process = self.spawn(["/usr/sbin/pgbouncer", self._ini])
        self.process.wait_for_log("process up")
