"""Credentials and overrides go to a third party, or into an inbox, only if the ini file names them."""

import pika
import pytest

from support import wait_for
from support.callbacks import Callbacks
from support.endpoint import Endpoint

CREDENTIALS = ["Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "apiKey", "api_key", "X-Auth-Token",
               "X-Amz-Security-Token", "Ocp-Apim-Subscription-Key", "X-Functions-Key", "client_secret", "X-Password",
               "X-Session-Id", "X-Auth", "X-Amzn-Oidc-Data", "X-Original-URL", "X-Rewrite-URL"]
OVERRIDES = ["X-HTTP-Method", "X-HTTP-Method-Override", "X-Method-Override", "X_HTTP_METHOD_OVERRIDE", "Forwarded",
             "X-Forwarded-Host", "X-Real-IP"]
HARMLESS = ["X-Event-Key", "partition-key", "X-Routing-Key", "ce_partitionkey", "kafka_messageKey", "invoice-key",
            "X-Author", "X-Payment-Method", "passenger", "keywords", "X-Callback-Url", "next-page-token", "traceparent"]
HEADERS = dict.fromkeys(CREDENTIALS + OVERRIDES + HARMLESS, "value")


def lower(names):
    return {name.lower() for name in names}


def forwarded(outboxd, writer, **settings):
    with Endpoint() as endpoint:
        outboxd.transport(plugin="http", url=endpoint.url, **settings)
        writer.write(headers=HEADERS)
        log = outboxd.drain().stderr
    [request] = endpoint.requests
    return lower(name for name, value in request.headers.items() if value == "value"), log


def test_only_harmless_headers_reach_a_third_party(outboxd, writer):
    names, log = forwarded(outboxd, writer)
    assert names == lower(HARMLESS)
    assert "X-Api-Key is not forwarded" in log


def test_a_name_or_a_template_lets_a_header_through_but_no_glob(outboxd, writer):
    names, _ = forwarded(outboxd, writer, forward_headers="x-auth*, X-HTTP-Method, authorization",
                         **{"header.X-Api-Key": "{header.x-api-key}"})
    assert names == {"x-author", "x-http-method", "authorization", "x-api-key"}


def from_kafka(request, outboxd, settings):
    kafka = request.getfixturevalue("kafka")
    topic = kafka.create_topic()
    producer = kafka.producer()
    producer.produce(topic, "{}", headers=HEADERS)
    assert producer.flush(60) == 0
    outboxd.configure({"inbox in": {"plugin": "kafka", "brokers": kafka.bootstrap, "topics": topic, "group": topic,
                                    **settings}})
    outboxd.start()


def from_rabbitmq(request, outboxd, settings):
    rabbitmq = request.getfixturevalue("rabbitmq")
    queue = rabbitmq.create_queue()
    with rabbitmq.channel() as channel:
        channel.basic_publish("", queue, b"{}", pika.BasicProperties(message_id="1", headers=HEADERS))
    outboxd.configure({"inbox in": {"plugin": "amqp", "url": rabbitmq.url, "queue": queue, **settings}})
    outboxd.start()


def from_http(_, outboxd, settings):
    callbacks = Callbacks(outboxd)
    callbacks.inbox(verify="none", secret=None, **settings)
    callbacks.start()
    assert callbacks.post(b"{}", {**HEADERS, "Idempotency-Key": "1"})[0] == 200


@pytest.mark.parametrize("named", [[], ["X-Session-Id", "APIKEY"]], ids=["default", "named"])
@pytest.mark.parametrize("source", [from_kafka, from_rabbitmq, from_http])
def test_credentials_are_stored_only_if_named(request, outboxd, db, source, named):
    source(request, outboxd, {"store_headers": ", ".join(named) or None})
    [(stored,)] = wait_for(lambda: db.rows("SELECT headers FROM outboxd.inbox"), "the message", 60)
    assert lower(stored) & lower(HEADERS) == lower(HARMLESS + OVERRIDES + named)
