"""What providers really send: callbacks that look alike, large bodies, and the names of their headers."""

import contextlib
import datetime
import socket

import pytest

from support import HOST, wait_for
from support.callbacks import ADYEN_SECRET, PAYTR_SALT, SECRET, Callbacks, adyen_body, digest, digest_base64, paytr_body

MB = 1 << 20


@pytest.fixture
def callbacks(outboxd):
    return Callbacks(outboxd)


def post_twice(callbacks, bodies):
    assert {callbacks.post(body, {})[0] for body in bodies * 2} == {200}


def stored(db):
    return [text.encode() for text, in db.rows("SELECT payload FROM outboxd.inbox WHERE NOT emptied ORDER BY seq")]


def store_earlier(db, message_id, body):
    """As release 0.1 did. With no body, it is a message of 40 days ago, whose content retention has removed."""
    db.execute("SELECT outboxd.inbox_put('payments', %s, NULL, %s, NULL)", [message_id, body])
    db.execute("UPDATE outboxd.inbox SET emptied = true, processed_at = now(), received_at = now() - interval '40d'"
               " WHERE payload IS NULL")


def days_ago(days):
    return (datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(days=days)).isoformat(timespec="seconds")


def test_adyen_events_that_share_a_reference_are_all_stored(callbacks, db):
    callbacks.inbox(verify="adyen", secret=ADYEN_SECRET)
    callbacks.start()
    bodies = [adyen_body("REPORT_AVAILABLE", "batch_12.csv", account) for account in ("ShopNL", "ShopDE")] \
        + [adyen_body("CHARGEBACK", "P1", value=value) for value in (300, 700)]
    post_twice(callbacks, bodies)
    post_twice(callbacks, [adyen_body("CHARGEBACK", "P1", value=300, eventDate=days_ago(0), reason="sent again")])
    assert stored(db) == bodies


def test_adyen_events_under_their_short_ids_count_as_seen_and_hide_no_others(callbacks, db):
    kept = adyen_body("REPORT_AVAILABLE", "batch_12.csv", "ShopNL")
    store_earlier(db, "REPORT_AVAILABLE:batch_12.csv:true", kept)
    store_earlier(db, "REPORT_AVAILABLE:batch_11.csv:true", None)
    store_earlier(db, "AUTHORISATION:P1:true", None)
    callbacks.inbox(verify="adyen", secret=ADYEN_SECRET)
    callbacks.start()
    others = [adyen_body("REPORT_AVAILABLE", f"batch_{n}.csv", "ShopDE", eventDate=days_ago(0)) for n in (11, 12)]
    post_twice(callbacks, [adyen_body("REPORT_AVAILABLE", "batch_12.csv", "ShopNL", eventDate=days_ago(0)),
                           adyen_body("REPORT_AVAILABLE", "batch_11.csv", "ShopNL", eventDate=days_ago(40)),
                           adyen_body("AUTHORISATION", "P1"), *others])
    assert stored(db) == [kept, *others]


def test_a_failed_paytr_payment_does_not_hide_the_orders_next_one(callbacks, db):
    earlier = [paytr_body("old", "failed", "0"), paytr_body("paid", "success", "100")]
    store_earlier(db, "old", earlier[0])
    store_earlier(db, "paid", earlier[1])
    callbacks.inbox(verify="paytr", salt=PAYTR_SALT)
    callbacks.start()
    bodies = [paytr_body("new", "failed", "0"), paytr_body("new", "success", "100"),
              paytr_body("old", "success", "100")]
    post_twice(callbacks, earlier + bodies)
    post_twice(callbacks, [paytr_body("new", "succes", "s100"), paytr_body("new", "failed0", "")])  # Signed alike.
    assert stored(db) == earlier + bodies
    assert db.rows("SELECT message_id FROM outboxd.inbox ORDER BY seq OFFSET 2") \
        == [("new:failed0",), ("new",), ("old:success100",)]


def test_shopify_signs_under_either_name_and_one_event_has_several_deliveries(callbacks, db):
    callbacks.inbox(verify="shopify")
    callbacks.start()
    deliveries = [(b"a", {"Shopify-Webhook-Id": "w1", "Shopify-Event-Id": "e1"}),
                  (b"b", {"X-Shopify-Webhook-Id": "w2", "Shopify-Event-Id": "e1"}),
                  (b"c", {"Shopify-Event-Id": "e2", "Shopify-Topic": "Product"}),
                  (b"c", {"Shopify-Event-Id": "e2", "Shopify-Topic": "Collection"}),
                  (b"d", {"Shopify-Event-Id": "e2", "Shopify-Topic": "Product"})]
    for body, headers in deliveries * 2:
        assert callbacks.post(body, {"shopify-hmac-sha256": digest_base64(SECRET, body), **headers})[0] == 200
    assert callbacks.post(b"x", {"shopify-hmac-sha256": digest_base64(SECRET, b"a"), **deliveries[0][1]})[0] == 401
    assert stored(db) == [body for body, _ in deliveries]
    assert not db.value("SELECT bool_or(headers ? 'shopify-hmac-sha256') FROM outboxd.inbox")


def test_bitbuckets_event_type_is_stored(callbacks, db):
    callbacks.inbox(verify="custom", signature="{header.X-Hub-Signature}", signature_prefix="sha256=",
                    message_id="{header.X-Request-UUID}")
    callbacks.start()
    assert callbacks.post(b"{}", {"X-Hub-Signature": "sha256=" + digest(SECRET, "{}").hex(), "X-Request-UUID": "r1",
                                  "X-Event-Key": "repo:push", "X-Api-Key": "secret"})[0] == 200
    assert db.value("SELECT headers FROM outboxd.inbox") == {"x-request-uuid": "r1", "x-event-key": "repo:push"}


def post_to_github(callbacks, delivery, size, name="payments"):
    body = b"{}".ljust(size)
    headers = {"X-Hub-Signature-256": "sha256=" + digest(SECRET, body).hex(), "X-GitHub-Delivery": delivery}
    return callbacks.post(body, headers, name)[0]


def test_the_largest_body_is_the_providers_unless_it_is_set(callbacks, db):
    callbacks.inbox(verify="github", idle_timeout="60s")
    callbacks.inbox("small", verify="github", max_body_size="1MB", idle_timeout="60s")
    callbacks.inbox("shop", verify="shopify", idle_timeout="60s")
    callbacks.start()
    assert post_to_github(callbacks, "largest", 25 * MB) == 200
    assert post_to_github(callbacks, "over", MB + 1, "small") == 413
    order = b"{}".ljust(5 * MB)
    headers = {"X-Shopify-Hmac-SHA256": digest_base64(SECRET, order), "X-Shopify-Webhook-Id": "order"}
    assert callbacks.post(order, headers, "shop")[0] == 200
    assert dict(db.rows("SELECT message_id, length(payload) FROM outboxd.inbox")) \
        == {"largest": 25 * MB, "order": 5 * MB}


def test_unfinished_large_bodies_share_a_bound_and_hold_up_no_small_one(callbacks):
    callbacks.inbox(verify="github", idle_timeout="5min")
    callbacks.start()
    with contextlib.ExitStack() as stack:
        for _ in range(11):
            client = stack.enter_context(socket.create_connection((HOST, callbacks.port)))
            client.sendall(b"POST /payments HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (25 * MB))
            client.sendall(bytes(24 * MB))
        wait_for(lambda: callbacks.post(bytes(5 * MB), {})[0] == 503, "the port's memory is full")
        assert post_to_github(callbacks, "small", MB) == 200
    wait_for(lambda: post_to_github(callbacks, "large", 5 * MB) == 200, "the memory is free again")
