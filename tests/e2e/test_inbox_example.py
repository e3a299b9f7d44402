"""Runs the examples of docs/inbox.md and docs/callbacks.md as they are printed."""

import json
import re
import time

import pytest

from support import HOST, ROOT, read_json_lines, wait_for
from support.callbacks import PAYTR_SALT, SECRET, Callbacks, digest, paytr_body
from support.endpoint import Endpoint, Reply


def printed(page, language, holding):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    [block] = [block for block in blocks if holding in block]
    return block


def add_ini(callbacks, text):
    (callbacks.outboxd.directory / "conf.d").mkdir()
    (callbacks.outboxd.directory / "conf.d/example.ini").write_text(text.replace(":8080", f":{callbacks.port}"))
    callbacks.outboxd.env.update(STRIPE_SECRET=SECRET, CHAT_SECRET=SECRET, PAYTR_KEY=SECRET, PAYTR_SALT=PAYTR_SALT)


@pytest.fixture
def integrator():
    with Endpoint(lambda request: Reply(422 if json.loads(request.body)["id"] == "untaxable" else 200)) as endpoint:
        yield endpoint


def test_a_payment_is_invoiced_once_and_a_refusal_is_compensated(outboxd, db, integrator):
    callbacks = Callbacks(outboxd)
    others = outboxd.directory / "others.jsonl"
    outboxd.transport("others", plugin="file", path=others, topics="stock.*, payment.*")
    add_ini(callbacks, printed("inbox.md", "ini", "reply_inbox").replace("https://integrator.example", integrator.url))
    db.execute(printed("inbox.md", "sql", "CREATE TABLE orders"))
    db.execute("INSERT INTO orders SELECT unnest('{good,declined,untaxable,short}'::text[]), 100")
    callbacks.start()

    for event_id, order, outcome, amount in [("e1", "good", "succeeded", 100), ("e1", "good", "succeeded", 100),
                                             ("e2", "good", "succeeded", 100), ("e3", "declined", "canceled", 0),
                                             ("e4", "untaxable", "succeeded", 100), ("e5", "short", "succeeded", 1)]:
        payment = {"amount_received": amount, "metadata": {"order_id": order}}
        assert callbacks.stripe(event_id, type=f"payment_intent.{outcome}", data={"object": payment}) == 200
    with db.connect() as crashing_worker:
        assert crashing_worker.execute("SELECT work()").fetchone() == (4,)
        crashing_worker.rollback()

    expected = {"good": "invoiced", "declined": "cancelled", "untaxable": "refunding", "short": "new"}
    wait_for(lambda: db.value("SELECT work()") == 0 and dict(db.rows("SELECT id, status FROM orders")) == expected)
    outboxd.wait_for_status(pending=0)
    assert sorted(json.loads(request.body)["id"] for request in integrator.requests) == ["good", "untaxable"]
    assert [(event["topic"], event["key"]) for event in read_json_lines(others)] \
        == [("stock.release", "declined"), ("payment.refund", "untaxable")]
    assert db.rows("SELECT message_id, last_error FROM outboxd.inbox WHERE processed_at IS NULL") \
        == [("e5", "the amount is not the total of order short")]

    db.execute("INSERT INTO orders VALUES ('ord_782', 1)")
    assert [db.execute(printed("inbox.md", "sql", "first_time")).rowcount for _ in range(2)] == [1, 0]


class Shop:
    """The saga with one order, whose integrator gives these statuses in turn."""

    def __init__(self, outboxd, db, integrator, statuses):
        self.outboxd, self.db, self.statuses = outboxd, db, statuses
        self.callbacks = Callbacks(outboxd)
        ini = printed("inbox.md", "ini", "reply_inbox").replace("https://integrator.example", integrator.url)
        add_ini(self.callbacks, ini + "max_attempts = 2\nretry_for = 0\nbackoff_cap = 10ms\n")
        db.execute(printed("inbox.md", "sql", "CREATE TABLE orders"))
        db.execute("INSERT INTO orders VALUES ('o', 100)")
        self.role = db.create_role()
        db.execute(f"GRANT ALL ON orders TO {self.role}")
        outboxd.init("--writer", self.role, "--worker", self.role)
        self.callbacks.start()

    def pay(self, outcome="succeeded"):
        payment = {"amount_received": 100, "metadata": {"order_id": "o"}}
        assert self.callbacks.stripe(outcome, type=f"payment_intent.{outcome}", data={"object": payment}) == 200
        self.work()

    def work(self):
        """Waits for the next message, and returns the order's status and the number of refunds."""
        with self.db.connect(self.role, autocommit=True) as worker:
            wait_for(lambda: worker.execute("SELECT work()").fetchone()[0], "a message")
        return self.db.rows("SELECT status, (SELECT count(*) FROM outboxd.outbox WHERE topic = 'payment.refund')"
                            " FROM orders")[0]

    def replay(self):
        self.outboxd.run("dlq", "replay", "--all")
        return self.work()

    def quarantined(self):
        return [row["error"] for row in self.outboxd.dead_letters() if row["class"] == "quarantined"]


@pytest.fixture
def shop(outboxd, db):
    statuses = []
    with Endpoint(lambda request: Reply(statuses.pop(0))) as integrator:
        yield Shop(outboxd, db, integrator, statuses)


@pytest.mark.parametrize("statuses", [[500, 500], [500, 422]])
def test_an_invoice_that_may_have_been_issued_is_not_refunded(shop, statuses):
    shop.statuses += [*statuses, 422, 200]
    shop.pay()
    assert shop.work() == ("paid", 0)
    assert shop.replay() == ("paid", 0)
    assert shop.replay() == ("invoiced", 0)


def test_an_invoice_after_the_refund_goes_to_a_person(shop):
    shop.statuses += [422, 200]
    shop.pay()
    assert shop.work() == ("refunding", 1)
    assert shop.replay() == ("refunding", 1)
    assert shop.quarantined() == ["order o was invoiced after its refund"]


def test_a_payment_for_a_cancelled_order_goes_to_a_person(shop):
    shop.pay("canceled")
    shop.pay()
    assert shop.quarantined() == ["order o was paid after it was cancelled"]


def test_the_first_inbox_and_its_worker(outboxd, db):
    callbacks = Callbacks(outboxd)
    add_ini(callbacks, printed("inbox.md", "ini", "[database]").split("\n\n")[1])
    callbacks.start()
    assert callbacks.stripe("evt_1") == callbacks.stripe("evt_2") == 200
    db.execute(printed("inbox.md", "sql", "COMMIT;"))
    assert db.rows("SELECT message_id, processed_at IS NULL, last_error FROM outboxd.inbox ORDER BY seq") \
        == [("evt_1", True, "no such order"), ("evt_2", False, None)]


def test_the_paytr_inbox(outboxd, db):
    callbacks = Callbacks(outboxd)
    add_ini(callbacks, printed("callbacks.md", "ini", "verify = paytr"))
    callbacks.start()
    assert callbacks.post(paytr_body("o1", "success", "100"), {}) == (200, "OK")
    assert db.rows("SELECT message_id, outboxd.form(payload) ->> 'status' FROM outboxd.inbox") == [("o1", "success")]


def test_the_custom_provider(outboxd, db):
    callbacks = Callbacks(outboxd)
    add_ini(callbacks, printed("callbacks.md", "ini", "verify = custom"))
    callbacks.start()
    body = '{"event_id": 7}'
    for age, status in [(400, 401), (0, 200)]:
        timestamp = str(int(time.time()) - age)
        headers = {"X-Timestamp": timestamp, "X-Signature": "v0=" + digest(SECRET, f"v0:{timestamp}:{body}").hex()}
        assert callbacks.post(body.encode(), headers, "chat")[0] == status
    assert db.rows("SELECT inbox, message_id FROM outboxd.inbox") == [("chat", "7")]


def test_one_outboxd_signs_what_another_verifies(outboxd, db, writer):
    callbacks = Callbacks(outboxd)
    callbacks.inbox("hooks", verify="standard-webhooks")
    outboxd.transport(plugin="http", url=f"http://{HOST}:{callbacks.port}/hooks", signing_secret=SECRET,
                      breaker_cooldown="100ms")
    callbacks.start()
    writer.write(20, keys=3)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check([message_id for message_id, in db.rows("SELECT message_id FROM outboxd.inbox ORDER BY seq")])
