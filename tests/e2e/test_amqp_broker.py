"""The AMQP transport against a broker of these tests' own: it demands certificates, has limits, and goes down."""

import contextlib
import subprocess
import time

import pytest

from support import HOST, CertificateAuthority, RabbitMQ, TcpProxy, free_port, holds_for, wait_for

MAX_MESSAGE_BYTES = 100_000


@pytest.fixture(scope="module")
def broker(ca):
    identity = ca.issue("broker", alt_names=f"IP:{HOST}")
    tls_port = free_port()
    node = RabbitMQ({
        "max_message_size": MAX_MESSAGE_BYTES,
        "listeners.ssl.1": f"{HOST}:{tls_port}",
        "ssl_options.cacertfile": ca.certificate,
        "ssl_options.certfile": identity.certificate,
        "ssl_options.keyfile": identity.key,
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "true",
        "ssl_cert_login_from": "common_name",
        "auth_mechanisms.1": "PLAIN",
        "auth_mechanisms.2": "EXTERNAL",
    })
    node.write_file("enabled_plugins", "[rabbitmq_auth_mechanism_ssl].\n")
    node.tls_port = tls_port
    with node:
        node.quorum_queue = node.create_queue(arguments={"x-queue-type": "quorum"})
        node.quorum_queue_created = time.monotonic()
        yield node


@pytest.fixture
def queue(broker, outboxd, writer):
    """Under these settings, an event that is charged at all becomes a dead letter."""
    if not broker.process.running:
        broker.start()
    writer.topic = broker.create_queue()
    outboxd.configure({"outboxd": {"lease": "3s", "shutdown_timeout": "1s"}})
    outboxd.transport(plugin="amqp", url=broker.url, max_attempts=1, retry_for="1ms", breaker_cooldown="100ms",
                      breaker_cooldown_max="300ms")
    return writer.topic


def take_ids(broker, *queues):
    return [message.id for queue in queues for message in broker.take(queue)]


def check_output(outboxd):
    result = outboxd.run("check", expect=1)
    return result.stdout + result.stderr


def test_tls_with_a_client_certificate(broker, queue, outboxd, writer, ca, tmp_path):
    client = ca.issue("guest")
    locked_key = tmp_path / "locked.key"
    subprocess.run(["openssl", "pkey", "-in", client.key, "-aes128", "-passout", "pass:open", "-out", locked_key],
                   check=True)
    outboxd.transport(url=f"amqps://nobody:wrong@{HOST}:{broker.tls_port}", auth="external", ca_file=ca.certificate,
                      cert_file=client.certificate, key_file=locked_key)
    assert "cannot use key_file" in check_output(outboxd)

    outboxd.transport(key_password="open")
    outboxd.run("check")
    writer.write(200, keys=50, payload=b"x" * 50_000)
    outboxd.drain()
    writer.check(take_ids(broker, queue))


def test_tls_verifies_the_broker(broker, queue, outboxd, ca, tmp_path):
    url = f"amqps://{HOST}:{broker.tls_port}"
    outboxd.transport(url=url, cert_file=ca.issue().bundle)
    assert "certificate was refused" in check_output(outboxd)
    outboxd.env["SSL_CERT_FILE"] = str(ca.certificate)
    outboxd.run("check")

    outboxd.transport(ca_file=CertificateAuthority(tmp_path).certificate)
    assert "certificate was refused" in check_output(outboxd)
    outboxd.transport(ca_file=ca.certificate, url=url.replace(HOST, "localhost"))
    assert "hostname mismatch" in check_output(outboxd)
    outboxd.transport(url=url, cert_file=None)
    assert f":{broker.tls_port}: " in check_output(outboxd)


def test_only_refused_events_are_charged(broker, queue, outboxd, writer):
    transaction = writer.begin()
    causes = {}
    for cause, fields in [("headers are too large", {"headers": {"big": "x" * 200_000}}),
                          ("larger than", {"payload": b"x" * (MAX_MESSAGE_BYTES + 1)}),
                          ("no exchange", {"type": "missing"})]:
        transaction.write(60, f"before {cause}", keys=20)
        causes[transaction.write(key=cause, **fields)[0]] = cause
    transaction.write(60, keys=20, payload=b"x" * MAX_MESSAGE_BYTES)
    transaction.commit()
    with TcpProxy(broker.port) as proxy:
        outboxd.transport(url=broker.url_for(proxy.port), exchange="{type}")
        outboxd.drain(expect=1)

    errors = {letter["id"]: letter["error"] for letter in outboxd.dead_letters()}
    assert errors.keys() == causes.keys()
    assert all(causes[event] in error for event, error in errors.items()), errors
    writer.check(take_ids(broker, queue), excused=causes)
    assert proxy.accepted == 1


@contextlib.contextmanager
def memory_alarm(broker):
    broker.ctl("set_vm_memory_high_watermark", "0")
    try:
        yield
    finally:
        broker.ctl("set_vm_memory_high_watermark", "0.4")


def test_a_memory_alarm_costs_only_time(broker, queue, outboxd, writer):
    writer.write(payload=b"x" * 50_000)
    relay = outboxd.start()
    outboxd.wait_for_status(pending=0)
    with memory_alarm(broker):
        writer.write(300, keys=300, payload=b"x" * 50_000)  # More than the socket holds.
        wait_for(lambda: "blocked" in outboxd.run("status").stdout, "status says blocked")
        assert relay.stop(timeout=10) == 0
        outboxd.start().wait_for_log("blocked")
        holds_for(1.5, lambda: outboxd.status()["dead_letters"] == 0)
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(take_ids(broker, queue), max_duplicates=None)


def test_an_alarm_is_noticed_in_the_middle_of_a_large_message(broker, queue, outboxd, writer):
    with memory_alarm(broker):
        writer.write(payload=b"x" * 20_000_000)
        outboxd.start()
        wait_for(lambda: "blocked" in outboxd.run("status").stdout, "status says blocked", timeout=20)
    outboxd.wait_for_status(pending=0, dead_letters=1)
    assert "larger than" in outboxd.dead_letters()[0]["error"]


def test_a_stuck_queue_holds_up_only_its_own_events(broker, queue, outboxd, writer, db):
    stuck = broker.create_queue()
    process = f'amqqueue:get_pid(element(2, rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{stuck}">>))))'
    broker.ctl("eval", f"sys:suspend({process}).")
    outboxd.transport(timeout="2s")
    writer.write(20, "stuck", keys=20, topic=stuck)
    writer.write(20, keys=20)
    relay = outboxd.start()
    relay.wait_until(lambda: writer.write() and "is its queue down?" in relay.log, "the stuck queue is named")
    wait_for(lambda: db.count() == 20, "the other queue has its events")

    broker.ctl("eval", f"sys:resume({process}).")
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(take_ids(broker, queue, stuck), max_duplicates=None)


def test_broker_and_relay_killed_under_load(broker, queue, outboxd, writer, db):
    quorum_queue = broker.quorum_queue
    # RabbitMQ 3.10 does not recover a quorum queue that was killed in its first seconds.
    wait_for(lambda: time.monotonic() > broker.quorum_queue_created + 10)
    outboxd.transport(timeout="2s")
    relay = outboxd.start()
    with writer.traffic(pause=0.05):
        writer.write(400, "quorum", keys=4, topic=quorum_queue)
        wait_for(lambda: db.value("SELECT count(*) FROM outboxd.outbox WHERE topic = %s", [quorum_queue]) < 380)
        broker.kill()
        wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed", "the breaker opens")
    waiting = db.count()
    holds_for(2.5, lambda: db.count() == waiting, "nothing is settled")
    relay.kill()

    outboxd.start()
    broker.start()
    outboxd.wait_for_status(pending=0, dead_letters=0, timeout=90)
    writer.check(take_ids(broker, queue, quorum_queue), max_duplicates=None)
