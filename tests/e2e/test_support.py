"""The harness must be able to fail: its judge finds each kind of fault, and its proxy causes them."""

import socket

import psycopg
import pytest

from support import HOST, Ledger, TcpProxy
from support.ledger import Entry
from support.outboxd import assert_no_sanitizer_report


@pytest.fixture
def ledger():
    """a1 and a2 share a transaction, which overlaps that of a3; a4 follows both; x is rolled back."""
    ledger = Ledger()
    first, overlapping, later, undone = Entry(), Entry(), Entry(), Entry()
    for entry, event_id in [(first, "a1"), (overlapping, "a3"), (first, "a2"), (undone, "x")]:
        ledger.writing(entry, event_id, "a")
    ledger.committed(first)
    ledger.committed(overlapping)
    ledger.rolled_back(undone)
    ledger.writing(later, "a4", "a")
    ledger.committed(later)
    return ledger


@pytest.mark.parametrize("arrived", ["a1 a2 a3 a4", "a3 a1 a2 a4", "a1 a3 a2 a4"])
def test_ledger_accepts_any_order_of_overlapping_transactions(ledger, arrived):
    assert ledger.check(arrived.split()) == 0


@pytest.mark.parametrize("arrived, complaint", [
    ("a1 a2 a3", "missing"),
    ("a1 a2 a3 a4 x", "never committed"),
    ("a1 a2 a3 a4 stranger", "never committed"),
    ("a2 a1 a3 a4", "overtaken"),
    ("a1 a2 a4 a3", "overtaken"),
    ("a1 a2 a3 a4 a1", "1 duplicates"),
])
def test_ledger_finds_faults(ledger, arrived, complaint):
    with pytest.raises(AssertionError, match=complaint):
        ledger.check(arrived.split())


@pytest.mark.parametrize("line", ["==1==ERROR: AddressSanitizer: heap-use-after-free", "==1==ERROR: LeakSanitizer: ",
                                  "WARNING: ThreadSanitizer: data race", "a.c:1:2: runtime error: shift exponent"])
def test_sanitizer_reports_fail_a_test(line):
    with pytest.raises(AssertionError, match="sanitizer report"):
        assert_no_sanitizer_report(f"started\n{line}\n")


def test_proxy_faults(db):
    with TcpProxy(db.cluster.port) as proxy:
        with psycopg.connect(db.url_for(port=proxy.port), autocommit=True) as connection:
            assert connection.execute("SELECT 1").fetchone() == (1,)
            proxy.cut()
            with pytest.raises(psycopg.OperationalError):
                connection.execute("SELECT 1")

        proxy.refuse()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((HOST, proxy.port))

        proxy.restore()
        proxy.blackhole()
        with socket.create_connection((HOST, proxy.port), timeout=0.2) as client:
            client.sendall(bytes.fromhex("0000000804d2162f"))  # PostgreSQL's SSLRequest
            with pytest.raises(TimeoutError):
                client.recv(1)
            proxy.restore()
            client.settimeout(30)
            assert client.recv(1) == b"N"
