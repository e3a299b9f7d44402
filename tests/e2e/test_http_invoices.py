"""E-invoice integrators: the example files, logins, lookups, and each invoice issued once."""

import json
import random
import re
import signal
import threading
import uuid

import pytest

from support import ROOT, holds_for, ubl, wait_for
from support.endpoint import Reply, json_reply
from support.integrator import MAINTENANCE_PAGE, Integrator

EXAMPLES = ["invoice-multipart", "invoice-json", "invoice-soap"]
QUICK = {"backoff_base": "10ms", "backoff_cap": "50ms", "breaker_cooldown": "50ms", "breaker_cooldown_max": "200ms",
         "rate_limit": None}


@pytest.fixture
def integrator(outboxd):
    outboxd.configure({"outboxd": {"shutdown_timeout": "100ms"}})
    with Integrator() as server:
        yield server


def publish(writer, count=1, keys=10, **document):
    """Returns the documents by id."""
    documents = {}
    for number in range(count):
        ettn = str(uuid.uuid4())
        documents[ettn] = ubl.invoice(ettn, **document)
        writer.write(key=f"customer{number % keys}", topic="invoice.issued", id=ettn, payload=documents[ettn],
                     headers={"alias": "urn:mail:defaultpk@example.com"})
    return documents


def assert_each_issued_once(db, writer, integrator, documents):
    writer.check([invoice.uuid for invoice in integrator.issued])
    assert all(invoice.document.decode() == documents[invoice.uuid] for invoice in integrator.issued)
    replies = dict(db.rows("SELECT message_id, payload FROM outboxd.inbox WHERE inbox = 'invoice-replies'"))
    assert all(invoice.number in replies[invoice.uuid] for invoice in integrator.issued)


def sends(integrator):
    return [request for request in integrator.requests if "Idempotency-Key" in request.headers]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_from_first_invoice_to_corrected_one(outboxd, db, writer, integrator, example, tmp_path):
    integrator.install_example(outboxd, example, **QUICK)
    outboxd.run("check")
    assert not sends(integrator)
    integrator.has_credit = False
    documents = publish(writer, 4)
    [bad] = publish(writer, tax_number="yok")
    documents |= publish(writer)
    outboxd.start().wait_for_log("matches unavailable_if")

    integrator.tokens.clear()
    integrator.has_credit = True
    outboxd.wait_for_status(pending=0, dead_letters=1, held=1)
    assert [letter["id"] for letter in outboxd.dead_letters()] == [bad]
    [(report,)] = db.rows("SELECT i::text FROM outboxd.inbox i WHERE message_id <> ALL (%s)", [list(documents)])
    assert bad in report and "vergi numarası geçersiz" in report

    documents[bad] = ubl.invoice(bad)
    (tmp_path / "corrected.xml").write_text(documents[bad])
    outboxd.run("dlq", "replay", bad, "--payload", tmp_path / "corrected.xml", "--yes")
    outboxd.wait_for_status(pending=0, dead_letters=0, held=0)
    assert_each_issued_once(db, writer, integrator, documents)
    assert db.count("outboxd.delivered") == 6


def manual_sql():
    return re.findall(r"```sql\n(.*?)```", (ROOT / "docs/e-invoicing.md").read_text(), re.DOTALL)


def write_orders(outboxd, db, tax_numbers):
    """Orders 0, 1 and so on of one customer, written as the manual does it. Returns their invoices' UUIDs."""
    outboxd.transport("orders", plugin="file", topics="orders.*", path=outboxd.directory / "orders.jsonl")
    db.execute("CREATE TABLE orders (id int, status text, ettn uuid, invoice_number text UNIQUE, invoice_error text)")
    ettns = [str(uuid.uuid4()) for _ in tax_numbers]
    for order, (ettn, tax_number) in enumerate(zip(ettns, tax_numbers)):
        db.execute(f"INSERT INTO orders VALUES ({order})")
        db.execute(manual_sql()[0].replace("782", str(order)).replace(":'ettn'", f"'{ettn}'")
                   .replace(":'ubl'", f"$ubl${ubl.invoice(ettn, tax_number, size=100)}$ubl$"))
    return ettns


def test_the_sql_of_the_manual(outboxd, db, integrator):
    _, take, reconcile = manual_sql()
    integrator.install_example(outboxd, "invoice-json", **QUICK)
    write_orders(outboxd, db, [ubl.VALID_TAX_NUMBER, "yok"])
    outboxd.drain(expect=1)
    db.execute(take)
    assert db.value("SELECT invoice_number FROM orders WHERE id = 0") == integrator.issued[0].number
    assert "geçersiz" in db.value("SELECT invoice_error FROM orders WHERE id = 1")
    assert [order for order, _ in db.rows(reconcile)] == [1]


def test_the_manual_sets_an_unusable_reply_aside(outboxd, db, integrator):
    def numbered(number, **more):
        return json.dumps({"succeed": True, "data": {"docNo": number, **more}})

    cases = [(numbered("A1"), None), (numbered("A2") + "<br>Warning", "invalid input syntax"),
             (numbered("A3", document="x" * 2000), "cut at response_limit"), (numbered("A1"), "duplicate key"),
             (numbered("A4").encode() + b"\xff", "no number"), (numbered("A5", note="\0"), "Unicode"),
             (numbered("A6"), None)]
    integrator.install_example(outboxd, "invoice-json", response_limit="1KB", **QUICK)
    bodies = dict(zip(write_orders(outboxd, db, [ubl.VALID_TAX_NUMBER] * len(cases)), (body for body, _ in cases)))
    serve = integrator.respond
    integrator.respond = lambda request: Reply(200, bodies[request.id]) if request.id in bodies else serve(request)
    outboxd.drain()
    db.execute(manual_sql()[1])

    orders = db.rows("SELECT invoice_number, invoice_error FROM orders ORDER BY id")
    assert [number for number, _ in orders] == ["A1", None, None, None, None, None, "A6"]
    assert all(cause in error if cause else error is None for (_, error), (_, cause) in zip(orders, cases)), orders


@pytest.mark.parametrize("example, answer", [
    ("invoice-multipart", '{"InvoiceNumber": null}'), ("invoice-json", '{"succeed": true, "data": null}'),
    ("invoice-soap", "<InvoiceNumber> </InvoiceNumber>")])
def test_an_answer_without_a_number_confirms_nothing(outboxd, db, writer, integrator, example, answer):
    integrator.install_example(outboxd, example, timeout="2s", **QUICK)
    documents = publish(writer, size=100)
    serve = integrator.respond
    integrator.respond = lambda request: (
        serve(request) if integrator.SECRET.encode() in request.body else Reply(200, answer))
    outboxd.start().wait_for_log("lookup: HTTP 200 says neither found nor absent")
    integrator.respond = serve
    outboxd.wait_for_status(pending=0, dead_letters=0)
    assert_each_issued_once(db, writer, integrator, documents)


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_duplicate_gets_its_number_from_the_lookup(outboxd, db, writer, integrator, example):
    integrator.install_example(outboxd, example, **QUICK)
    integrator.refuses_repeats = True
    documents = publish(writer)
    outboxd.drain()
    [(ettn, document)] = documents.items()
    db.execute("DELETE FROM outboxd.inbox")
    writer.write(topic="invoice.issued", id=ettn, payload=document, headers={"alias": "a"})
    outboxd.drain()
    assert len(sends(integrator)) == 2
    assert_each_issued_once(db, writer, integrator, documents)


def test_a_duplicate_that_the_lookup_does_not_know_is_not_delivered(outboxd, writer, integrator):
    integrator.install_example(outboxd, "invoice-multipart", max_attempts=2, **QUICK)
    integrator.respond = lambda request: Reply(404) if request.method == "GET" else json_reply({"Code": 1001}, 409)
    publish(writer)
    outboxd.drain(expect=1)
    assert "duplicate_if; the lookup does not find" in outboxd.dead_letters()[0]["error"]


@pytest.mark.parametrize("answer", [
    Reply(500), Reply(200, "<p>Bakım</p>", {"Content-Type": "text/html"}), json_reply({"succeed": False}),
], ids=["500", "page", "refusal"])
def test_an_unclear_lookup_neither_sends_nor_confirms(outboxd, db, writer, integrator, answer):
    integrator.install_example(outboxd, "invoice-json", found_if=200, max_attempts=2, timeout="1s", **QUICK)
    documents = publish(writer)
    [unclear] = documents
    serve = integrator.respond
    integrator.respond = lambda request: (
        answer if unclear in request.target else Reply(503) if request.id == unclear else serve(request))
    outboxd.start()
    wait_for(lambda: sum(unclear in request.target for request in integrator.requests) > 6)

    healthy = [str(uuid.uuid4()) for _ in range(20)]
    for ettn in healthy:
        documents[ettn] = ubl.invoice(ettn, size=100)
        writer.write(key="other", topic="invoice.issued", id=ettn, payload=documents[ettn], headers={"alias": "a"})
    outboxd.wait_for_status(pending=1, dead_letters=0)
    assert [request.id for request in sends(integrator)] == [unclear, *healthy]

    integrator.respond = serve
    outboxd.wait_for_status(pending=0, dead_letters=0)
    assert_each_issued_once(db, writer, integrator, documents)


@pytest.mark.parametrize("ending", [None, pytest.param(Reply(504), marks=pytest.mark.soak)], ids=["cut", "504"])
def test_absent_is_not_believed_while_the_request_may_still_run(outboxd, db, writer, integrator, ending):
    integrator.install_example(outboxd, "invoice-multipart", timeout="2s", **QUICK)
    serve = integrator.respond

    def give_up_on_the_first(request):
        if len(integrator.requests) > 1:
            return serve(request)
        threading.Timer(0.5, serve, [request]).start()
        return ending

    integrator.respond = give_up_on_the_first
    documents = publish(writer)
    outboxd.drain()
    assert len(sends(integrator)) == 1
    assert_each_issued_once(db, writer, integrator, documents)


def test_a_gateway_s_retry_after_does_not_shorten_that_wait_for_the_next_relay(outboxd, db, writer, integrator):
    integrator.install_example(outboxd, "invoice-multipart", timeout="1h", **QUICK)
    outboxd.configure({"outboxd": {"shutdown_timeout": "10s"}})
    integrator.respond = lambda _: Reply(504, "", {"Retry-After": "1"})
    publish(writer)
    relay = outboxd.start()
    wait_for(lambda: db.count("outboxd.parked"), "the answer")
    relay.stop()
    outboxd.start().wait_for_log("lanes")
    holds_for(0.5, lambda: len(integrator.requests) == 1, "the wait")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "deploy"])
def test_the_next_relay_waits_for_requests_that_the_last_one_left(outboxd, db, writer, integrator, stop):
    integrator.install_example(outboxd, "invoice-json", timeout="3s", **QUICK)
    outboxd.configure({"outboxd": {"lease": "1s"}})
    release = threading.Event()
    integrator.before_issuing = release.wait
    documents = publish(writer, 5)
    relay = outboxd.start()
    wait_for(lambda: len(sends(integrator)) == 5)
    relay.stop(stop)
    threading.Timer(1.5, release.set).start()
    outboxd.drain()
    assert len(sends(integrator)) == 5
    assert_each_issued_once(db, writer, integrator, documents)


def test_invoices_that_a_restore_brings_back_are_looked_up(outboxd, db, writer, integrator):
    integrator.install_example(outboxd, "invoice-json", timeout="1s", **QUICK)
    outboxd.drain()
    documents = publish(writer, 3)
    db.close()
    restored = db.cluster.create_database(f"TEMPLATE {db.name}")
    outboxd.drain()

    outboxd.configure({"database": {"url": restored.url}})
    outboxd.drain()
    assert len(sends(integrator)) == 3
    assert_each_issued_once(restored, writer, integrator, documents)
    restored.drop()


@pytest.mark.tsan
@pytest.mark.parametrize("example, count, stops", [
    ("invoice-multipart", 40, 2), *(pytest.param(example, 400, 10, marks=pytest.mark.soak) for example in EXAMPLES)])
def test_lost_replies_and_stopped_relays_issue_nothing_twice(outboxd, db, writer, integrator, example, count, stops):
    integrator.install_example(outboxd, example, timeout="2s", max_in_flight=8, **QUICK)
    outboxd.configure({"outboxd": {"lease": "1s"}})
    integrator.lost_share = 0.2
    chance = random.Random(2)
    integrator.before_issuing = lambda: threading.Event().wait(chance.uniform(0.05, 0.3))
    documents = publish(writer, count)
    for number in range(stops):
        sent = len(sends(integrator))
        relay = outboxd.start()
        wait_for(lambda: len(sends(integrator)) >= sent + 10)
        relay.stop([signal.SIGKILL, signal.SIGTERM][number % 2])
    outboxd.drain(timeout=120)
    assert integrator.lost_replies > count / 20
    assert_each_issued_once(db, writer, integrator, documents)


def test_one_login_serves_all_until_its_token_is_refused(outboxd, writer, integrator):
    integrator.install_example(outboxd, "invoice-json", **QUICK)
    relay = outboxd.start()
    for rounds in (1, 2):
        integrator.tokens.clear()
        publish(writer, 20, size=100)
        wait_for(lambda: len(integrator.issued) == 20 * rounds)
        assert sum(request.target == "/oauth/token" for request in integrator.requests) == rounds
    assert "401" not in relay.log


def test_a_token_is_renewed_before_it_expires(outboxd, writer, integrator):
    integrator.install_example(outboxd, "invoice-json", **QUICK)
    integrator.token_lifetime = 1
    outboxd.start()
    publish(writer, size=100)
    wait_for(lambda: integrator.issued)
    holds_for(1, lambda: len(integrator.tokens) == 1)
    publish(writer, size=100)
    wait_for(lambda: len(integrator.issued) == 2)
    assert [request.target for request in integrator.requests[-2:]] == ["/oauth/token", "/api/invoices"]
    assert len({request.headers["Authorization"] for request in sends(integrator)}) == len(sends(integrator)) == 2


@pytest.mark.parametrize("answer, cause", [
    (Reply(400), "login: HTTP 400; check"),
    (MAINTENANCE_PAGE, "login: HTTP 503"),
    (json_reply({"data": [{}]}), "no text at the JSON path"),
    (json_reply({"data": [{"token": "a\r\nb: c"}]}), "not plain text"),
], ids=["refused", "down", "no token", "bad token"])
def test_a_failed_login_is_an_outage(outboxd, writer, integrator, answer, cause):
    integrator.install_example(outboxd, "invoice-json", login_token="data.0.token", max_attempts=1, retry_for="0s",
                               **QUICK)
    serve = integrator.respond
    integrator.respond = lambda request: answer if request.target == "/oauth/token" else serve(request)
    checked = outboxd.run("check", expect=1)
    assert cause in checked.stdout + checked.stderr
    publish(writer, 3, size=100)
    outboxd.start().wait_for_log(cause)
    assert not sends(integrator)

    integrator.tokens["good"] = float("inf")
    answer = json_reply({"id": 10**30, "data": [{"token": "good"}]})
    outboxd.wait_for_status(pending=0, dead_letters=0)
    assert len(integrator.issued) == 3
