"""TLS, client certificates, SASL and access rights, against a broker that demands them all."""

import json

import confluent_kafka
import pytest

from support import HOST, CertificateAuthority, Kafka, holds_for

PASSWORD = "marker-of-the-password"
JAAS = "org.apache.kafka.common.security"
SCRAM_WORKS = confluent_kafka.libversion()[1] >= 0x02060100


@pytest.fixture(scope="module")
def broker(ca):
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": ca.issue("broker", alt_names=f"IP:{HOST}").bundle,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca.certificate,
        "listener.name.external.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
        "listener.name.external.plain.sasl.jaas.config":
            f'{JAAS}.plain.PlainLoginModule required user_relay="{PASSWORD}" user_guest="{PASSWORD}";',
        "listener.name.external.scram-sha-256.sasl.jaas.config": f"{JAAS}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:relay",
    }
    with Kafka(external="SASL_SSL", properties=properties,
               format_args=["--add-scram", f"SCRAM-SHA-256=[name=relay,password={PASSWORD}]"]) as cluster:
        yield cluster


@pytest.fixture
def login(broker, ca):
    client = ca.issue("relay")
    return {"plugin": "kafka", "brokers": broker.external_bootstrap, "kafka.security.protocol": "sasl_ssl",
            "kafka.ssl.ca.location": ca.certificate, "kafka.ssl.certificate.location": client.certificate,
            "kafka.ssl.key.location": client.key, "kafka.sasl.mechanism": "PLAIN", "kafka.sasl.username": "relay",
            "kafka.sasl.password": PASSWORD}


@pytest.fixture(autouse=True)
def transport(broker, outboxd, writer, login):
    writer.topic = broker.create_topic()
    outboxd.transport(**login, max_attempts=1, breaker_cooldown="100ms")
    writer.write(10, keys=2)


def assert_events_wait(outboxd, cause):
    relay = outboxd.start()
    relay.wait_for_log(cause)
    relay.wait_until(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed", "the breaker opens")
    status = outboxd.status()
    assert (status["pending"], status["dead_letters"]) == (10, 0)
    assert relay.stop() == 0
    assert "marker" not in relay.log + json.dumps(status)


def test_events_go_out_and_come_in(broker, outboxd, db, writer, login):
    outboxd.configure({"inbox back": {**login, "topics": writer.topic, "group": writer.topic}})
    outboxd.transport(**{"kafka.debug": "conf,security"})
    relay = outboxd.start()
    relay.wait_until(lambda: db.count("outboxd.inbox") == 10, "the messages")
    writer.check(broker.ids(writer.topic))
    assert "sasl.password" in relay.log and "marker" not in relay.log


@pytest.mark.parametrize("change, cause", [
    ({"kafka.sasl.password": "marker-that-is-wrong"}, "Invalid username or password"),
    ({"kafka.sasl.username": "guest"}, "authorization failed"),
    ({"kafka.ssl.certificate.location": None, "kafka.ssl.key.location": None}, "SSL"),
], ids=["wrong password", "no rights", "no client certificate"])
def test_a_refused_login_is_an_outage(outboxd, change, cause):
    outboxd.transport(connect_timeout="1s", breaker_threshold=1, **change)
    assert_events_wait(outboxd, cause)


def test_a_wrong_password_is_not_repeated(broker, outboxd, writer, login):
    proxy = broker.nodes[0].proxy
    wrong = {"kafka.sasl.password": "wrong"}
    outboxd.transport(breaker_threshold=1, breaker_cooldown="1h", breaker_cooldown_max="1h", **wrong)
    outboxd.configure({"inbox back": {**login, **wrong, "topics": writer.topic, "group": writer.topic}})
    before = proxy.accepted
    outboxd.run("check", expect=1)
    outboxd.start().wait_for_log("cannot receive")
    # Two clients in each of two programs. On a busy machine, each may try once more before it is ended.
    holds_for(3, lambda: proxy.accepted - before <= 10, "the count of logins")


def test_a_broker_with_an_unknown_issuer_gets_nothing(outboxd, tmp_path):
    stranger = CertificateAuthority(tmp_path)
    outboxd.transport(connect_timeout="1s", breaker_threshold=1, **{"kafka.ssl.ca.location": stranger.certificate})
    assert_events_wait(outboxd, "certificate verify failed")


def test_a_broker_with_another_name_gets_nothing(broker, outboxd):
    outboxd.transport(connect_timeout="1s", breaker_threshold=1, brokers=f"localhost:{broker.nodes[0].proxy.port}",
                      **{"kafka.broker.address.family": "v4"})
    assert_events_wait(outboxd, "certificate verify failed")


def test_scram_works_or_says_which_librdkafka_would(broker, outboxd, writer):
    outboxd.transport(**{"kafka.sasl.mechanism": "SCRAM-SHA-256"})
    if SCRAM_WORKS:
        outboxd.drain()
        writer.check(broker.ids(writer.topic))
    else:
        outboxd.transport(connect_timeout="1s", breaker_threshold=1)
        assert_events_wait(outboxd, "cannot log in to Kafka 4.0 or later with SCRAM-SHA-256")
