"""Fixtures. Servers are shared by a worker's tests; a test that disturbs one starts its own, with `with`."""

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from support import CertificateAuthority, Database, Kafka, Outboxd, Postgres, RabbitMQ, Writer


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kafka() -> Iterator[Kafka]:
    with Kafka() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def rabbitmq() -> Iterator[RabbitMQ]:
    with RabbitMQ() as node:
        yield node


@pytest.fixture(scope="session")
def ca(tmp_path_factory: pytest.TempPathFactory) -> CertificateAuthority:
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def db(request: pytest.FixtureRequest) -> Iterator[Database]:
    """An empty database: in the shared cluster, or under the mark `private_postgres(**settings)` in one of its own."""
    private = request.node.get_closest_marker("private_postgres")
    if private:
        with Postgres(private.kwargs) as cluster, contextlib.closing(cluster.create_database()) as database:
            yield database
    else:
        database = request.getfixturevalue("postgres").create_database()
        yield database
        database.drop()


@pytest.fixture
def bare_outboxd(db: Database, tmp_path: Path) -> Iterator[Outboxd]:
    """An ini file with only [database], on a database without the schema."""
    with contextlib.closing(Outboxd(tmp_path, db.url)) as driver:
        yield driver


@pytest.fixture
def outboxd(bare_outboxd: Outboxd) -> Outboxd:
    """The same, after `outboxd init`."""
    bare_outboxd.init()
    return bare_outboxd


@pytest.fixture
def writer(db: Database) -> Iterator[Writer]:
    with contextlib.closing(Writer(db)) as events:
        yield events


@pytest.hookimpl(hookwrapper=True)  # type: ignore[misc]
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Shows the relays' logs with a failure."""
    report = (yield).get_result()
    directory = getattr(item, "funcargs", {}).get("tmp_path")
    if report.failed and directory:
        for log in sorted(directory.rglob("relay*.log")):
            report.sections.append((str(log), log.read_text(errors="replace")[-6000:]))
