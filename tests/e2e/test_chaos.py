"""Three relays and three destinations under random faults, judged by the writers' ledgers.

OUTBOXD_CHAOS_SECONDS and OUTBOXD_CHAOS_SEED set the length and the order of the faults.
"""

import contextlib
import os
import random
import signal
import statistics
import time

import psutil
import psycopg
import pytest

from support import Kafka, Outboxd, Postgres, RabbitMQ, TcpProxy, Writer, wait_for
from support.endpoint import Endpoint, Reply

SECONDS = float(os.environ.get("OUTBOXD_CHAOS_SECONDS", 60))
SEED = int(os.environ.get("OUTBOXD_CHAOS_SEED", 1))
LONG_ENOUGH_FOR_TRENDS = 600
QUICK = {"timeout": "3s", "connect_timeout": "1s", "backoff_base": "50ms", "backoff_cap": "500ms",
         "breaker_cooldown": "100ms", "breaker_cooldown_max": "500ms", "max_attempts": 1000}


class Stage:
    """Each public method is a fault, which is over when it returns. Relay 0 is never ended, so that leaks show."""

    def __init__(self, stack, directory):
        self.stack = stack
        self.chance = random.Random(SEED)
        primary = stack.enter_context(Postgres({"autovacuum_naptime": "5s"}))
        self.db = primary.create_database()
        self.standby = stack.enter_context(Postgres(primary.settings, standby_of=primary))
        self.standby.settings["synchronous_standby_names"] = "walreceiver"
        primary.restart({"synchronous_standby_names": "walreceiver"})
        self.proxy = stack.enter_context(TcpProxy(primary.port))
        self.kafka = stack.enter_context(Kafka())
        self.rabbitmq = stack.enter_context(RabbitMQ())
        self.endpoint = stack.enter_context(Endpoint())
        self.topic, self.queue = self.kafka.create_topic(), self.rabbitmq.create_queue()

        outboxd = self.outboxd = Outboxd(directory, self.db.url_for(port=self.proxy.port))
        stack.callback(outboxd.close)
        outboxd.configure({"outboxd": {"lease": "2s", "shutdown_timeout": "2s"}, "database": {"timeout": "3s"}})
        outboxd.transport("kafka", plugin="kafka", topics=self.topic, brokers=self.kafka.bootstrap, **QUICK)
        outboxd.transport("amqp", plugin="amqp", topics=self.queue, url=self.rabbitmq.url, **QUICK)
        outboxd.transport("http", plugin="http", topics="hooks", url=self.endpoint.url, **QUICK)
        outboxd.init()
        self.relays = [outboxd.start() for _ in range(3)]
        self._wait_until_running(*self.relays)

    def _wait_until_running(self, *relays):
        for relay in relays:
            relay.wait_for_log("running as")

    def _linger(self, longest=3):
        time.sleep(self.chance.uniform(0, longest))

    def _replace_relay(self, end):
        victim = self.chance.choice([1, 2])
        end(self.relays[victim])
        self.relays[victim] = self.outboxd.start()
        self._wait_until_running(self.relays[victim])

    def kill_relay(self):
        self._replace_relay(lambda relay: relay.kill())

    def deploy_relay(self):
        self._replace_relay(lambda relay: relay.stop())

    def freeze_relay(self):
        relay = self.chance.choice(self.relays)
        relay.freeze()
        self._linger(5)
        relay.thaw()

    def reload_relay(self):
        self.chance.choice(self.relays).send_signal(signal.SIGHUP)

    def cut_database_connections(self):
        self.proxy.cut()

    def silence_database(self):
        self.proxy.blackhole()
        self._linger(5)
        self.proxy.restore()

    def crash_database(self):
        self.db.cluster.crash()
        self.db.cluster.start()

    def promote_standby(self):
        old, new = self.db.cluster, self.standby
        old.crash()
        assert new.admin.value("SELECT pg_promote()")
        self.db.cluster, self.proxy.target_port = new, new.port
        self.standby = self.stack.enter_context(Postgres(new.settings, standby_of=new))
        old.run(["rm", "-r", old.data])

    def kill_kafka(self):
        self.kafka.kill()
        self.kafka.start()

    def kill_rabbitmq(self):
        self.rabbitmq.kill()
        self.rabbitmq.start()

    def upset_endpoint(self):
        def lose_reply(request):
            self.endpoint.accepted.append(request.id)

        trouble = self.chance.choice([lambda _: Reply(500), lambda _: Reply(503), lambda _: Reply(429), lose_reply])
        self.endpoint.respond = trouble
        self._linger()
        self.endpoint.respond = lambda _: Reply()


FAULTS = [fault for name, fault in vars(Stage).items() if callable(fault) and not name.startswith("_")]


def wait_until_settled(stage, writers):
    """Until all that is committed by now has left the outbox."""
    def is_settled():
        with contextlib.suppress(psycopg.OperationalError):
            return committed.isdisjoint(str(id) for id, in stage.db.rows("SELECT id FROM outboxd.outbox"))

    committed = set().union(*(writer.ledger.committed_ids for writer in writers))
    wait_for(is_settled, "the relays to catch up", 120)


def measure(stage):
    relay = psutil.Process(stage.relays[0].pid)
    tables = stage.db.value("SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
                            "WHERE relnamespace = 'outboxd'::regnamespace AND relkind = 'r'")
    return {"memory_mb": relay.memory_info().rss / 1e6, "descriptors": relay.num_fds(),
            "tables_mb": float(tables) / 1e6}


def check_trends(samples):
    third = len(samples) // 3
    for name, slack in {"memory_mb": 5, "descriptors": 5, "tables_mb": 5}.items():
        middle, last = (statistics.median(sample[name] for sample in part)
                        for part in (samples[third:-third], samples[-third:]))
        print(f"{name}: {middle:.1f} in the middle third, {last:.1f} in the last")
        assert last <= middle * 1.2 + slack, f"{name} keeps growing"


@pytest.mark.timeout(SECONDS + 400)
def test_the_promises_hold_under_random_faults(tmp_path):
    with contextlib.ExitStack() as stack:
        stage = Stage(stack, tmp_path)
        writers = [Writer(stage.db, topic) for topic in (stage.topic, stage.queue, "hooks")]
        samples, faults, from_queue = [], 0, []
        with contextlib.ExitStack() as traffic:
            for number, writer in enumerate(writers):
                traffic.enter_context(writer.traffic(threads=2, pause=0.04, seed=SEED + number))
            end = time.monotonic() + SECONDS
            while time.monotonic() < end:
                for fault in stage.chance.sample(FAULTS, len(FAULTS)):
                    fault(stage)
                    faults += 1
                    stage._linger(1)
                wait_until_settled(stage, writers)
                from_queue += [message.id for message in stage.rabbitmq.take(stage.queue)]
                stage.endpoint.requests.clear()
                samples.append(measure(stage))
        wait_for(lambda: stage.db.count() == 0, "the last events", 120)
        from_queue += [message.id for message in stage.rabbitmq.take(stage.queue)]

        assert [relay.stop() for relay in stage.relays] == [0, 0, 0]
        for writer, arrived in zip(writers, (stage.kafka.ids(stage.topic), from_queue, stage.endpoint.accepted)):
            print(f"{writer.topic}: {len(set(arrived))} events, {len(arrived) - len(set(arrived))} duplicates")
            writer.check(arrived, max_duplicates=len(arrived) // 4)
        print(f"{faults} faults")
        if SECONDS >= LONG_ENOUGH_FOR_TRENDS:
            check_trends(samples)
