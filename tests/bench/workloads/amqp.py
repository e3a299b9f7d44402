"""Draining a backlog into RabbitMQ, against a publisher that has no database to read."""

import subprocess
from collections.abc import Callable, Iterator

from support import RabbitMQ
from support.outboxd import BUILD

from ..events import Events, install_pool
from ..framework import OURS, Bench, Contenders, Figures, workload

WINDOW = 2000  # The plugin's default max_in_flight.


@workload("amqp", "Drain 300-byte events into a durable RabbitMQ queue")
def amqp(bench: Bench) -> Iterator[Contenders]:
    """Each side is timed from its process's start to its end."""
    events = Events(bench.scaled(200_000))

    def bare_amqp(mode: str, queue: str) -> None:
        numbers = (events.count, events.keys, events.payload_bytes, WINDOW)
        subprocess.run([BUILD / "tests/bench/bare_amqp", mode, broker.url, queue, *map(str, numbers)], check=True)

    def play(queue: str, publish: Callable[[], object]) -> Figures:
        with bench.measure(broker=broker.process) as meter:
            publish()
        bare_amqp("check", queue)
        with broker.channel() as channel:
            channel.queue_delete(queue)
        return {"events_per_s": events.count / meter.seconds, **meter.costs(events.count)}

    def our_round() -> Figures:
        queue = broker.create_queue()
        with bench.outboxd() as (outboxd, database):
            install_pool(database)
            events.load(database)
            outboxd.transport(plugin="amqp", url=broker.url, routing_key=queue)
            return play(queue, lambda: outboxd.drain(timeout=600))

    def bare_round() -> Figures:
        queue = broker.create_queue()
        return play(queue, lambda: bare_amqp("publish", queue))

    with RabbitMQ() as broker:
        bare_round()  # Warms the broker up.
        yield {OURS: our_round, "bare rabbitmq-c": bare_round}
