"""The HTTP receiver: what it accepts, what it refuses, and that a 200 means stored."""

import contextlib
import json
import select
import signal
import socket
import ssl
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import pytest

from support import HOST, TcpProxy, wait_for
from support.callbacks import SECRET, Callbacks, digest, digest_base64, stripe_body, stripe_headers
from support.node import run_node


@pytest.fixture
def callbacks(outboxd):
    return Callbacks(outboxd)


def stored_ids(db):
    return [message_id for message_id, in db.rows("SELECT message_id FROM outboxd.inbox ORDER BY seq")]


def test_the_providers_own_libraries_sign_what_we_accept(callbacks, db):
    callbacks.inbox()
    callbacks.inbox("hooks", verify="standard-webhooks")
    callbacks.start()
    body = '{"data": {"id": "pi_1"},  "id": "evt_1", "big": 9007199254740993, "price": 1.10, "name": "Çağrı"}'
    signed = run_node("""({secret, payload}) => {
        const now = new Date();
        return {
            payments: {"Stripe-Signature": require("stripe").webhooks.generateTestHeaderString({payload, secret})},
            hooks: {"webhook-id": "msg_1", "webhook-timestamp": String(Math.floor(now / 1000)),
                    "webhook-signature": new (require("standardwebhooks").Webhook)(secret).sign("msg_1", now, payload)},
        };
    }""", {"secret": SECRET, "payload": body})

    for name, headers in signed.items():
        assert [callbacks.post(body.encode(), headers, name) for _ in range(2)] == [(200, "OK")] * 2
        assert callbacks.post(body.replace("1.10", "1.1").encode(), headers, name)[0] == 401
    assert db.rows("SELECT inbox, message_id, payload FROM outboxd.inbox ORDER BY seq") \
        == [("payments", "evt_1", body), ("hooks", "msg_1", body)]


def provider_requests(amount):
    """By inbox: its settings, a request signed for an amount of 100, its id, and the reply that the provider wants."""
    body = json.dumps({"amount": amount}).encode()
    signed_body = json.dumps({"amount": 100})
    adyen_item = {"pspReference": "P1", "merchantAccountCode": "Shop", "merchantReference": "o:1", "success": "true",
                  "amount": {"value": amount, "currency": "EUR"}, "eventCode": "AUTHORISATION", "additionalData": {
                      "hmacSignature": digest_base64(b"\xab\xcd", "P1::Shop:o:1:100:EUR:AUTHORISATION:true")}}
    paytr_form = {"merchant_oid": "o1", "status": "success", "total_amount": amount,
                  "hash": digest_base64(SECRET, "o1peppersuccess100")}
    iyzico = {"iyziEventType": "AUTH", "paymentConversationId": "c", "status": "SUCCESS"}
    return {
        "github": ({"verify": "github"}, body, {"X-Hub-Signature-256": "sha256=" + digest(SECRET, signed_body).hex(),
                                                "X-GitHub-Delivery": "d1"}, "d1", "OK"),
        "shopify": ({"verify": "shopify"}, body, {"X-Shopify-Hmac-SHA256": digest_base64(SECRET, signed_body),
                                                  "X-Shopify-Webhook-Id": "w1"}, "w1", "OK"),
        "iyzico": ({"verify": "iyzico"}, json.dumps({**iyzico, "paymentId": amount}).encode(),
                   {"X-IYZ-SIGNATURE-V3": digest(SECRET, SECRET + "AUTH100cSUCCESS").hex()}, "AUTH100cSUCCESS", "OK"),
        "checkout": ({"verify": "iyzico"}, json.dumps({**iyzico, "iyziPaymentId": amount, "token": "t"}).encode(),
                     {"X-IYZ-SIGNATURE-V3": digest(SECRET, SECRET + "AUTH100tcSUCCESS").hex()},
                     "AUTH100tcSUCCESS", "OK"),
        "paytr": ({"verify": "paytr", "salt": "pepper"}, urllib.parse.urlencode(paytr_form).encode(), {}, "o1", "OK"),
        "adyen": ({"verify": "adyen", "secret": "ABCD"},
                  json.dumps({"notificationItems": [{"NotificationRequestItem": adyen_item}]}).encode(), {},
                  "AUTHORISATION:P1:true::Shop:o:1:100:EUR", "[accepted]"),
        "custom": ({"verify": "custom", "signature": "{header.X-Mac}", "signature_encoding": "base64",
                    "signed_text": "v0:{body}", "message_id": "pay-{json.amount}", "reply": "thanks"},
                   body, {"X-Mac": digest_base64(SECRET, "v0:" + signed_body)}, "pay-100", "thanks"),
    }


def test_every_preset_on_one_port(callbacks, db):
    for name, (settings, *_) in provider_requests(100).items():
        callbacks.inbox(name, **settings)
    callbacks.start()
    for name, (_, body, headers, _, _) in provider_requests(999).items():
        assert callbacks.post(body, headers, name)[0] == 401, name
    assert stored_ids(db) == []

    for name, (_, body, headers, message_id, reply) in provider_requests(100).items():
        assert [callbacks.post(body, headers, name) for _ in range(2)] == [(200, reply)] * 2, name
        assert db.rows("SELECT message_id, payload FROM outboxd.inbox WHERE inbox = %s", [name]) \
            == [(message_id, body.decode())]
    assert db.value("SELECT outboxd.form(payload) ->> 'total_amount' FROM outboxd.inbox WHERE inbox = 'paytr'") == "100"
    assert db.value("SELECT headers ? 'x-mac' FROM outboxd.inbox WHERE inbox = 'custom'") is False


def test_bad_requests_are_refused_counted_and_store_nothing(callbacks, outboxd, db):
    callbacks.inbox(max_body_size="1KB")
    daemon = callbacks.start()
    body = stripe_body("evt_1", note="payload-marker")
    large = stripe_body("evt_2").ljust(1025)
    refused = [
        (401, body, {}),
        (401, body, stripe_headers(body, secret="another")),
        (401, body, stripe_headers(body, age=330)),
        (401, body, stripe_headers(body, age=-330)),
        (400, stripe_body(""), stripe_headers(stripe_body(""))),
        (400, b"not JSON", stripe_headers(b"not JSON")),
        (413, large, stripe_headers(large)),
        (413, [large[:600], large[600:]], stripe_headers(large)),
        (413, bytes(20 << 20), {}),
        (413, b"", {"Content-Length": str(10 ** 12)}),
    ]
    assert [callbacks.post(data, headers)[0] for _, data, headers in refused] == [status for status, _, _ in refused]
    assert callbacks.post(body, stripe_headers(body), method="PUT")[0] == 405
    assert callbacks.post(body, stripe_headers(body), "elsewhere")[0] == 404
    assert stored_ids(db) == []

    assert callbacks.post(large[:1024], stripe_headers(large[:1024]))[0] == 200
    wait_for(lambda: outboxd.status()["inboxes"]["payments"]["refused"] == len(refused), "the refusals are counted")
    assert "refused a request" in daemon.log
    assert "marker" not in daemon.log and SECRET not in daemon.log


def test_slow_and_idle_clients_are_cut_off_while_others_are_served(callbacks, db):
    callbacks.inbox(idle_timeout="1s")
    callbacks.start()
    body = stripe_body("evt_slow").ljust(100000)
    head = f"POST /payments HTTP/1.1\r\nHost: x\r\nStripe-Signature: {stripe_headers(body)['Stripe-Signature']}\r\n"

    def is_cut_off(client, drip):
        with contextlib.suppress(ConnectionError):
            client.send(drip)
            return bool(select.select([client], [], [], 0)[0]) and client.recv(1) == b""
        return True

    with contextlib.ExitStack() as stack:
        idle, slow_head, slow_body = [stack.enter_context(socket.create_connection((HOST, callbacks.port)))
                                      for _ in range(3)]
        slow_head.sendall(f"{head}X-Slow: ".encode())
        slow_body.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:100])
        assert callbacks.stripe("evt_quick") == 200
        wait_for(lambda: all([is_cut_off(idle, b""), is_cut_off(slow_head, b"x"), is_cut_off(slow_body, b" ")]),
                 "all three are cut off", timeout=10)
    assert stored_ids(db) == ["evt_quick"]


def test_connections_past_the_limit_wait_their_turn(callbacks):
    callbacks.inbox(max_connections=2, idle_timeout="60s")
    callbacks.start()
    with ThreadPoolExecutor(1) as pool:
        with socket.create_connection((HOST, callbacks.port)), socket.create_connection((HOST, callbacks.port)):
            third = pool.submit(callbacks.stripe, "evt_1")
            with pytest.raises(TimeoutError):
                third.result(0.5)
        assert third.result() == 200


def test_credentials_are_not_stored_and_any_bytes_are(callbacks, db):
    callbacks.inbox(verify="none", secret=None, key="{header.X-Order}")
    callbacks.start()
    credentials = dict.fromkeys(["Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "X-Token"], "marker")
    headers = {"Idempotency-Key": "m'1", "X-Order": "o\"1", "X-Latin": "caf\xe9", "Content-Type": "image/png"}
    assert callbacks.post(b"\x89PNG\x00", {**credentials, **headers}, "payments?token=marker")[0] == 200
    assert callbacks.post(b"", {"webhook-id": "empty"})[0] == 200
    assert callbacks.post(b"no id", {})[0] == 400
    assert db.rows("SELECT message_id, key, payload, payload_bytes, headers FROM outboxd.inbox ORDER BY seq") == [
        ("m'1", 'o"1', None, b"\x89PNG\x00",
         {"idempotency-key": "m'1", "x-order": 'o"1', "x-latin": "\\x636166e9", "content-type": "image/png"}),
        ("empty", None, "", None, {"webhook-id": "empty"})]


def test_tls(callbacks, outboxd, ca):
    identity = ca.issue()
    callbacks.inbox(tls_certificate=identity.certificate, tls_key=ca.issue().key)
    assert "matching, unencrypted PEM" in outboxd.run("check", expect=1).stdout
    callbacks.inbox(tls_certificate=identity.certificate, tls_key=identity.key)
    callbacks.start()
    with pytest.raises((ConnectionError, HTTPException)):
        callbacks.stripe("evt_plain")
    callbacks.tls = ssl.create_default_context(cafile=ca.certificate)
    assert callbacks.stripe("evt_1") == 200
    outboxd.run("check")


def test_a_renewed_certificate_is_used_once_its_key_is_there(callbacks, ca):
    old, new = ca.issue("old"), ca.issue("new")
    callbacks.inbox(tls_certificate=old.certificate, tls_key=old.key)
    callbacks.tls = ssl.create_default_context(cafile=ca.certificate)
    daemon = callbacks.start()

    def presented():
        with contextlib.closing(callbacks.connect()) as connection:
            connection.connect()
            return dict(connection.sock.getpeercert()["subject"][0])["commonName"]

    # This one is accepted before the renewal, and shakes hands after it.
    with socket.create_connection((HOST, callbacks.port)) as early:
        new.certificate.replace(old.certificate)
        assert presented() == "old"
        daemon.wait_for_log("the old certificate stays in use")
        new.key.replace(old.key)
        assert presented() == "new"
        callbacks.tls.wrap_socket(early, server_hostname=HOST).close()
    assert callbacks.stripe("evt_1") == 200


@pytest.mark.tsan
def test_without_the_database_it_answers_503_and_then_recovers(callbacks, outboxd, db):
    with TcpProxy(db.cluster.port) as proxy:
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port), "timeout": "2s"}})
        callbacks.inbox()
        proxy.refuse()
        daemon = callbacks.start()
        for number, outage in enumerate([proxy.refuse, proxy.blackhole]):
            outage()
            assert callbacks.stripe(f"evt_{number}") == 503
            proxy.restore()
            wait_for(lambda: callbacks.stripe(f"evt_{number}") == 200, "it recovers")
        proxy.cut()
        assert callbacks.stripe("evt_2") == 200, "a connection that was lost while idle is no reason to refuse"
        assert daemon.stop() == 0
    assert stored_ids(db) == ["evt_0", "evt_1", "evt_2"]


@contextlib.contextmanager
def traffic(callbacks, name="payments", threads=6):
    """Pairs of threads post the same ids. Yields the (id, status) pairs so far; no connection counts as status 0."""
    answers = []
    done = threading.Event()

    def keep_posting(thread):
        number = 0
        while not done.is_set():
            event_id = f"evt_{thread // 2}_{number}"
            try:
                status = callbacks.stripe(event_id, name)
            except (ConnectionError, HTTPException):
                status = 0
            answers.append((event_id, status))
            if status == 200:
                number += 1
            else:
                done.wait(0.02)

    with ThreadPoolExecutor(threads) as pool:
        posters = [pool.submit(keep_posting, thread) for thread in range(threads)]
        try:
            yield answers
        finally:
            done.set()
    for poster in posters:
        poster.result()


def wait_for_more(answers, count=60):
    start = len(answers)
    wait_for(lambda: sum(status == 200 for _, status in answers[start:]) >= count, "more callbacks are accepted")


@pytest.mark.tsan
@pytest.mark.private_postgres(synchronous_commit="off", wal_writer_delay="10s")
def test_what_got_a_200_survives_crashes_of_the_daemon_and_the_database(callbacks, db):
    callbacks.inbox()
    daemon = callbacks.start()
    with traffic(callbacks) as answers:
        for end in (daemon.kill, db.cluster.crash):
            wait_for_more(answers)
            end()
            if db.cluster.process.running:
                daemon = callbacks.start()
            else:
                db.cluster.start()
        wait_for_more(answers)
        assert daemon.stop() == 0
    assert {status for _, status in answers} <= {0, 200, 503}
    assert {event_id for event_id, status in answers if status == 200} <= set(stored_ids(db))


@pytest.mark.tsan
def test_a_reload_changes_inboxes_and_leaves_their_neighbours_alone(callbacks, outboxd):
    for name in ("payments", "changed", "removed"):
        callbacks.inbox(name)
    daemon = callbacks.start()
    assert callbacks.stripe("evt", "removed") == 200
    with traffic(callbacks, threads=2) as untouched, traffic(callbacks, "changed", threads=2) as changed:
        wait_for_more(changed, 10)
        callbacks.inbox("changed", reply="new")
        callbacks.inbox("added")
        outboxd.configure({"inbox removed": None})
        daemon.send_signal(signal.SIGHUP)
        body = stripe_body("evt")
        wait_for(lambda: callbacks.post(body, stripe_headers(body), "changed") == (200, "new"), "the new reply")
        wait_for(lambda: callbacks.stripe("evt", "added") == 200, "the new inbox")
        assert callbacks.stripe("evt", "removed") in (404, 503)
    assert {status for _, status in untouched} == {200}
    assert {status for _, status in changed} <= {200, 503}


@pytest.mark.parametrize("settings, complaint", [
    ({"verify": None}, "verify"),
    ({"secret": None}, "set secret"),
    ({"listen": "8080"}, "HOST:PORT"),
    ({"path": "payments"}, "must start with /"),
    ({"tls_key": "key.pem"}, "needs both"),
    ({"keep_processed": "30d", "remember_ids": "1d"}, "at least keep_processed"),
    ({"path": "/other"}, "same listen and path"),
    ({"tls_certificate": "chain.pem", "tls_key": "key.pem"}, "[inbox other] has the same listen and another tls_cert"),
    ({"idle_timeout": "10000ms", "max_connections": 5}, "another max_connections"),
    ({"plugin": "file", "listen": None, "path": None, "verify": None, "secret": None}, "cannot receive"),
])
def test_a_bad_section_is_refused_with_its_line(bare_outboxd, settings, complaint):
    callbacks = Callbacks(bare_outboxd)
    callbacks.inbox("other")
    callbacks.inbox(**settings)
    error = bare_outboxd.run("run", expect=2).stderr
    assert complaint in error and "outboxd.ini:" in error
