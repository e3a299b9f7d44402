"""Runs the story on a throwaway PostgreSQL, a real relay and the stand-in integrator, and checks what it tells."""

import contextlib
import tempfile
import textwrap
import uuid
from pathlib import Path

from support import Database, Outboxd, Postgres, ubl, wait_for
from support.integrator import MAINTENANCE_PAGE, Integrator

EXAMPLE = "invoice-json"
CUSTOMERS = 10

ORDERS_TABLE = "CREATE TABLE orders (id serial PRIMARY KEY, customer text, ettn uuid, invoice_number text)"
PUBLISH = """SELECT outboxd.publish('invoice.issued', %s, %s::text, id => %s::uuid,
                                    headers => '{"alias": "urn:mail:defaultpk@example.com"}')"""
STORE_NUMBERS = """UPDATE orders SET invoice_number = reply.payload::jsonb #>> '{data,docNo}'
                   FROM outboxd.inbox_take('invoice-replies', 100) reply WHERE reply.message_id = ettn::text"""


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "   "), flush=True)


class Story:
    def __init__(self, database: Database, outboxd: Outboxd, integrator: Integrator) -> None:
        self.database, self.outboxd, self.integrator = database, outboxd, integrator

    def show(self, *arguments: str) -> None:
        say(f"$ outboxd {' '.join(arguments)}")
        say(textwrap.indent(self.outboxd.run(*arguments).stdout, "  "))

    def order(self, customer: int, tax_number: str = ubl.VALID_TAX_NUMBER, commit: bool = True) -> str:
        """The application: an order and its invoice, in one transaction. Returns the invoice's UUID."""
        ettn, key = str(uuid.uuid4()), f"customer-{customer % CUSTOMERS}"
        with self.database.connect() as connection:
            connection.execute("INSERT INTO orders (customer, ettn) VALUES (%s, %s)", [key, ettn])
            connection.execute(PUBLISH, [key, ubl.invoice(ettn, tax_number), ettn])
            if not commit:
                connection.rollback()
        return ettn

    def breaker_is_open(self) -> bool:
        return bool(self.outboxd.status()["transports"]["invoices"]["breaker"] == "open")

    def wait_for_numbers(self) -> None:
        def all_stored() -> bool:
            self.database.execute(STORE_NUMBERS)
            return not self.database.rows("SELECT FROM orders WHERE invoice_number IS NULL")

        wait_for(all_stored, "every order to have its invoice number", 60)
        say(f"All {self.database.count('orders')} orders have their invoice number. The newest:")
        for row in reversed(self.database.rows("SELECT * FROM orders ORDER BY id DESC LIMIT 3")):
            say("  order {:<3} {}  {}  {}".format(*row))

    def begin(self) -> None:
        heading(f"A relay starts, with etc/examples/{EXAMPLE}.ini and a stand-in e-invoice integrator")
        self.database.execute(ORDERS_TABLE)
        self.integrator.install_example(self.outboxd, EXAMPLE, rate_limit="20/s", timeout="2s")
        self.outboxd.init()
        self.outboxd.start()
        say("Ten orders commit, each with its 260 KB invoice. An eleventh is rolled back.")
        for customer in range(10):
            self.order(customer)
        self.order(10, commit=False)
        self.wait_for_numbers()

    def maintenance(self) -> None:
        heading("The integrator goes into maintenance")
        self.integrator.outage = MAINTENANCE_PAGE
        before = len(self.integrator.requests)
        for customer in range(40):
            self.order(customer)
        say("Forty more orders commit all the same. The breaker opens, and their invoices wait.")
        wait_for(self.breaker_is_open, "the breaker to open")
        self.show("status")
        opened = len(self.integrator.requests)
        wait_for(lambda: len(self.integrator.requests) >= opened + 2, "two probes")
        say(f"The integrator got {len(self.integrator.requests) - before} requests during its maintenance.")

        heading("It comes back, but loses one reply in five")
        self.integrator.lost_share = 0.2
        self.integrator.outage = None
        self.wait_for_numbers()
        say(f"{self.integrator.lost_replies} replies were lost. The relay looked those invoices up, and resent none.")
        self.integrator.lost_share = 0

    def bad_invoice(self) -> None:
        heading("One invoice has a wrong tax number")
        bad = self.order(0, tax_number="123")
        self.order(0)
        self.outboxd.wait_for_status(dead_letters=1, held=1)
        say("It becomes a dead letter, and that customer's next invoice waits behind it.")
        self.show("dlq", "list")
        (self.outboxd.directory / "corrected.xml").write_text(ubl.invoice(bad))
        self.show("dlq", "replay", bad, "--payload", "corrected.xml")
        self.wait_for_numbers()

    def reconcile(self) -> None:
        heading("The integrator's books against the orders table")
        orders = self.database.rows("SELECT ettn::text, invoice_number FROM orders")
        issued = [(invoice.uuid, invoice.number) for invoice in self.integrator.issued]
        assert sorted(orders) == sorted(issued), "the books differ"
        say(f"{len(orders)} orders, {len(issued)} invoices issued, each once, and every number matches.")


def main() -> None:
    with Postgres() as cluster, Integrator() as integrator, tempfile.TemporaryDirectory() as directory, \
            contextlib.closing(cluster.create_database()) as database, \
            contextlib.closing(Outboxd(Path(directory), database.url)) as outboxd:
        story = Story(database, outboxd, integrator)
        story.begin()
        story.maintenance()
        story.bad_invoice()
        story.reconcile()


main()
