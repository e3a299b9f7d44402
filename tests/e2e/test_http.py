"""The http transport: what goes on the wire, and what an event can and cannot do to it."""

import base64
import json
import random
import socket
import ssl
import time
import urllib.request
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

import pytest

from support import HOST, ROOT, TcpProxy, free_port, wait_for
from support.endpoint import Endpoint, Reply
from support.integrator import form_fields
from support.nginx import Nginx, tls_nginx
from support.node import run_node

AWKWARD_TEXT = 'Iğdır "ş" <a b=\'c\'> & \\ {id} {token} %41 \t\r\n]]> 😀'
AWKWARD_JSON = '{ "z":9007199254740993,  "a": 123456789012345678901234567890.5, "m":1.10 , "ş":"İ"}'


@pytest.fixture
def endpoint(outboxd):
    with Endpoint() as server:
        outboxd.transport(plugin="http", url=f"{server.url}/hook", backoff_base="10ms", backoff_cap="50ms")
        yield server


def errors(outboxd):
    return {letter["id"]: letter["error"] for letter in outboxd.dead_letters()}


@pytest.mark.tsan
def test_events_arrive_in_order_over_kept_connections(outboxd, writer):
    with Nginx() as nginx:
        outboxd.transport(plugin="http", url=nginx.url, max_in_flight=8)
        writer.write(600, keys=20)
        outboxd.drain()
        wait_for(lambda: len(nginx.served()) >= 600)
        writer.check([line["id"] for line in nginx.served()])
        assert len({line["connection"] for line in nginx.served()}) <= 8


def test_the_request_carries_the_event(outboxd, writer, endpoint):
    outboxd.transport(url=endpoint.url + "/{topic}/{key}?alias={header.alias}", method="PUT",
                      **{"header.X-Type": "is {type}"})
    binary = bytes(range(256)) * 5000  # Over the size at which libcurl would send Expect.
    headers = {"alias": "urn:mail:a&b=ç@example.com", "traceparent": "00-1-2-01", "empty": ""}
    ids = writer.write(key="a/b?c#d ş", type="Made", payload=AWKWARD_JSON, headers=headers)
    ids += writer.write(key="a/b?c#d ş", payload=binary, headers=headers)
    ids += writer.write(key="a/b?c#d ş", payload=None, headers={**headers, "content-type": "text/csv"})
    outboxd.drain()

    text = endpoint.requests[0]
    assert [request.id for request in endpoint.requests] == ids
    assert [request.body for request in endpoint.requests] == [AWKWARD_JSON.encode(), binary, b""]
    assert [request.headers.get_all("Content-Type") for request in endpoint.requests] == [
        ["application/json"], ["application/octet-stream"], ["text/csv"]]
    assert not any("Expect" in request.headers for request in endpoint.requests)
    assert text.method == "PUT"
    assert text.target == "/events/a%2Fb%3Fc%23d%20%C5%9F?alias=urn%3Amail%3Aa%26b%3D%C3%A7%40example.com"
    assert [text.headers[name] for name in ("webhook-id", "X-Type", "traceparent", "empty")] == [
        ids[0], "is Made", "00-1-2-01", ""]


def test_cloudevents_attributes_are_percent_encoded_headers(outboxd, writer, endpoint):
    outboxd.transport(format="cloudevents")
    [event_id] = writer.write(type="Sipariş onayı")
    outboxd.drain()
    headers = endpoint.requests[0].headers
    assert (headers["ce-specversion"], headers["ce-id"]) == ("1.0", event_id)
    assert headers["ce-type"] == "Sipari%C5%9F%20onay%C4%B1"


def test_an_event_cannot_override_a_header(outboxd, writer, endpoint):
    outboxd.transport(forward_headers="x-*, host, auth*, content-*, transfer-*, idempotency-key, webhook-*",
                      **{"header.X-Api-Key": "ours"})
    names = ["x-api-key", "Host", "Authorization", "Content-Length", "Transfer-Encoding", "IDEMPOTENCY-KEY",
             "webhook-signature", "X-Forwarded-Host", "not chosen"]
    [event_id] = writer.write(headers={"X-Chosen": "yes", **dict.fromkeys(names, "theirs")})
    outboxd.drain()
    [request] = endpoint.requests
    assert "theirs" not in request.headers.values()
    assert (request.id, request.headers["X-Api-Key"], request.headers["X-Chosen"]) == (event_id, "ours", "yes")


def test_unsendable_events_are_dead_letters_that_say_why(outboxd, writer, endpoint):
    outboxd.transport(url=endpoint.url + "/orders/{key}/{header.part}", **{"header.X-Type": "{type}"})
    causes = {}
    for number, (fields, cause) in enumerate([
        ({"headers": {"part": "p", "note": "a\r\nX-Injected: 1"}}, "header note holds a line break"),
        ({"headers": {"part": "p"}, "type": "a\nX-Injected: 1"}, "header X-Type holds a line break"),
        ({"headers": {"part": "p", "content-type": "a\r\nb: c"}}, "header Content-Type holds a line break"),
        ({"headers": {"part": "p", "X-Injected: 1\r\na": "b"}}, "not valid in HTTP"),
        ({"headers": {"part": "p", "big": "x" * 2_000_000}}, "over 48 KB"),
        ({"headers": {}}, "part"),
        *(({"headers": {"part": part}}, "another path") for part in ("", ".", "..", "../admin", "a/../..", "..\\a")),
    ]):
        causes[writer.write(key=f"k{number}", **fields)[0]] = cause
    good = [writer.write(key="good", headers={"part": part})[0] for part in ("...", "a..b", ".well-known", "%2e%2e")]
    outboxd.drain(expect=1)

    assert [request.id for request in endpoint.requests] == good
    assert [unquote(request.target) for request in endpoint.requests][-1] == "/orders/good/%2e%2e"
    stored = errors(outboxd)
    assert stored.keys() == causes.keys()
    assert all(causes[event_id] in error for event_id, error in stored.items()), stored


def test_no_key_leaves_its_path_on_a_server_that_decodes_first(outboxd, writer):
    chance = random.Random(1)
    pieces = [".", "..", "/", "\\", "%2e", "%2f", "?", "#", "@", ";", "a", " "]
    keys = {"".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in range(150)}
    transaction = writer.begin()
    for key in sorted(keys):
        transaction.write(key=key)
    transaction.commit()
    with Nginx() as nginx:
        outboxd.transport(plugin="http", url=nginx.url + "/hooks/inner/{key}")
        outboxd.drain(expect=1)
        refused = errors(outboxd)
        wait_for(lambda: len(nginx.served()) + len(refused) == len(keys))
        assert len(refused) < len(keys) / 2
        assert all(line["path"].startswith("/hooks/inner/") for line in nginx.served())


def test_multipart_bodies(outboxd, writer, endpoint):
    outboxd.transport(body="multipart", form_filename="{key}.zip",
                      **{"form.File": "{payload}", "form.Alias": "{header.alias}", "form.Direct": "true"})
    payload = b"\r\n--\r\n\x00\xff" * 1000
    writer.write(key='a"b', payload=payload, headers={"alias": "Şişli", "content-type": "application/zip"})
    outboxd.drain()
    fields = form_fields(endpoint.requests[0])
    assert {name: part.get_payload(decode=True) for name, part in fields.items()} == {
        "File": payload, "Alias": "Şişli".encode(), "Direct": b"true"}
    assert (fields["File"].get_filename(), fields["File"].get_content_type()) == ("a%22b.zip", "application/zip")


def test_templates_escape_for_their_content_type(outboxd, writer, endpoint):
    templates = {
        "json": '{"text": "{payload}", "nested": {"key": "{key}"}, "base64": "{payload_base64}"}',
        "xml": '<call key="{key}"><text>{payload}</text></call>',
        "form": "text={payload}&base64={payload_base64}",
        "raw": '{"data": {payload_raw}}',
    }
    outboxd.configure({"transport main": None})
    for name, template in templates.items():
        outboxd.transport(name, plugin="http", topics=name, url=f"{endpoint.url}/{name}", body="template",
                          body_template=template)
        writer.write(topic=name, key='"<&', payload=AWKWARD_JSON if name == "raw" else AWKWARD_TEXT)
    outboxd.drain()

    bodies = {request.target[1:]: request.body.decode() for request in endpoint.requests}
    encoded = base64.b64encode(AWKWARD_TEXT.encode()).decode()
    assert json.loads(bodies["json"]) == {"text": AWKWARD_TEXT, "nested": {"key": '"<&'}, "base64": encoded}
    call = ElementTree.fromstring(bodies["xml"])
    assert (call.get("key"), call.findtext("text")) == ('"<&', AWKWARD_TEXT)
    assert parse_qs(bodies["form"]) == {"text": [AWKWARD_TEXT], "base64": [encoded]}
    assert bodies["raw"] == f'{{"data": {AWKWARD_JSON}}}'


VERIFY = """({secrets, requests}) => requests.map(({body, headers}) => secrets.map(secret => {
    try { return Boolean(new (require("standardwebhooks").Webhook)(secret).verify(body, headers)); }
    catch (error) { return false; }
}))"""


def test_the_webhook_example_signs_each_attempt_with_both_keys(outboxd, writer):
    old, new, other = ("whsec_" + base64.b64encode(bytes([byte]) * 32).decode() for byte in range(1, 4))
    with Endpoint(lambda _: Reply(500 if len(endpoint.requests) == 1 else 204)) as endpoint:
        (outboxd.directory / "conf.d").mkdir()
        (outboxd.directory / "conf.d/webhook.ini").write_text((ROOT / "etc/examples/webhook.ini").read_text())
        outboxd.env.update(WEBHOOK_URL=endpoint.url, WEBHOOK_SECRET=f"{new} {old}")
        writer.write(topic="orders.made", type="Made", payload=AWKWARD_JSON)
        outboxd.drain()

    assert [request.body for request in endpoint.requests] == [AWKWARD_JSON.encode()] * 2
    assert abs(int(endpoint.requests[1].headers["webhook-timestamp"]) - time.time()) < 60
    requests = [{"body": request.body.decode(), "headers": dict(request.headers)} for request in endpoint.requests]
    assert run_node(VERIFY, {"secrets": [old, new, other], "requests": requests}) == [[True, True, False]] * 2


def test_http2_with_a_client_certificate_outlasts_retired_connections(outboxd, writer, ca):
    client = ca.issue("erp")
    with tls_nginx(ca, "ssl_verify_client on; keepalive_requests 200;") as nginx:
        outboxd.transport(plugin="http", url=nginx.url, ca_file=ca.certificate, cert_file=client.certificate,
                          key_file=client.key, max_attempts=1, retry_for="0s")
        writer.write(1000, keys=50)
        assert "breaker" not in outboxd.drain().stderr
        wait_for(lambda: len(nginx.served()) >= 1000)
        writer.check([line["id"] for line in nginx.served()])
        assert {(line["status"], line["protocol"]) for line in nginx.served()} == {("200", "HTTP/2.0")}
        assert len({line["connection"] for line in nginx.served()}) < 50


@pytest.mark.parametrize("fault", ["unknown authority", "wrong name"])
def test_a_server_that_tls_cannot_verify_is_an_outage(outboxd, writer, ca, fault):
    with tls_nginx(ca, identity=ca.issue("other", "DNS:other.invalid") if fault == "wrong name" else None) as nginx:
        outboxd.transport(plugin="http", url=nginx.url, ca_file=ca.certificate if fault == "wrong name" else None,
                          max_attempts=1, retry_for="0s", breaker_threshold=1)
        checked = outboxd.run("check", expect=1)
        assert "certificate" in checked.stdout + checked.stderr
        writer.write()
        outboxd.start().wait_for_log("certificate")
        wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed")
        assert (nginx.served(), outboxd.dead_letters()) == ([], [])


def test_a_refused_client_certificate_is_an_outage_and_no_doubt(outboxd, writer, ca):
    """Under TLS 1.3 the refusal comes after the request has left."""
    context = ca.issue().server_context()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(ca.certificate)
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(30)
        outboxd.transport(plugin="http", url=f"https://{HOST}:{listener.getsockname()[1]}", ca_file=ca.certificate,
                          on_unknown="dead_letter", breaker_threshold=1, breaker_cooldown="30s")
        writer.write()
        relay = outboxd.start()
        with context.wrap_socket(listener.accept()[0], server_side=True, do_handshake_on_connect=False) as connection:
            with pytest.raises(ssl.SSLError):
                connection.do_handshake()
            relay.wait_for_log("breaker open: cannot connect")
    assert "certificate required" in relay.log
    assert outboxd.dead_letters() == []


def test_a_proxy_is_used_only_when_configured(outboxd, writer, endpoint):
    with Endpoint() as proxy:
        outboxd.env.update(http_proxy=proxy.url, ALL_PROXY=proxy.url)
        direct = writer.write()
        outboxd.drain()
        outboxd.env.update(no_proxy="*")
        outboxd.transport(proxy=proxy.url)
        proxied = writer.write()
        outboxd.drain()
    assert (endpoint.accepted, proxy.accepted) == (direct, proxied)
    assert proxy.requests[0].target == f"{endpoint.url}/hook"


def test_secrets_payloads_and_answers_stay_out_of_all_output(outboxd, writer, db):
    """Refused connections, a refused login, a refused token and a refused event, each echoing what it got."""
    def respond(request):
        if urlsplit(request.target).path == "/login":
            return Reply(login_status, '{"access_token": "MARKER-token"}')
        return Reply(send_status, b"ANSWER " + request.body)

    login_status, send_status = 400, 401
    metrics = f"{HOST}:{free_port()}"
    with Endpoint(respond) as endpoint, TcpProxy(endpoint.port) as proxy:
        origin = f"http://user:MARKER-password@127.0.0.1:{proxy.port}"
        outboxd.configure({"outboxd": {"log_level": "debug", "listen": metrics}})
        outboxd.transport(plugin="http", url=origin + "/send?key=MARKER-query", login_url=origin + "/login?MARKER",
                          login_body="secret=MARKER-body", signing_secret="whsec_MARKERMARKER", breaker_cooldown="20ms",
                          breaker_cooldown_max="20ms", backoff_base="10ms", **{"header.X-Token": "MARKER {token}"})
        proxy.refuse()
        writer.write(payload="PAYLOAD")
        relay = outboxd.start()
        shown = []

        def look_once_logged(text):
            relay.wait_for_log(text)
            for command in (["status"], ["status", "--json"], ["check"], ["dlq", "list"]):
                result = outboxd.run(*command, expect=None)
                shown.append(result.stdout + result.stderr)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{metrics}/metrics") as page:
                shown.append(page.read().decode())

        look_once_logged("login: cannot connect")
        proxy.restore()
        look_once_logged("login: HTTP 400")
        login_status = 200
        look_once_logged("HTTP 401")
        send_status = 422
        look_once_logged("HTTP 422")

    assert "HTTP 422" in outboxd.dead_letters()[0]["error"]
    for text in (relay.log, *shown):
        assert not any(word in text for word in ("MARKER", "PAYLOAD", "ANSWER")), text
    stored = "".join(str(db.rows(f"SELECT t::text FROM outboxd.{table} t"))
                     for (table,) in db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'outboxd'"))
    assert "MARKER" not in stored and b"MARKER".hex() not in stored


def test_bad_settings_are_refused_with_their_remedy(bare_outboxd):
    local = "http://127.0.0.1:1"
    for settings, message in [
        ({"url": "ftp://user:MARKER@127.0.0.1/"}, "must start with http://"),
        ({"url": "http://user:MAR/KER@127.0.0.1/"}, "not a valid URL"),
        ({"url": "http://127.0.0.1/a b?MARKER"}, "not a valid URL"),
        ({"url": "http://{key}.invalid/"}, "must not choose the host"),
        ({"url": local + "{key}"}, "must not choose the host"),
        ({"url": local + "/a/../b"}, '".."'),
        ({"header.Host": "{key}"}, "must not choose the host"),
        ({"header.Content-Length": "5"}, "set by outboxd"),
        ({"header.Authorization": "MARKER {token}"}, "needs login_url"),
        ({"login_url": local}, "nothing uses the token"),
        ({"login_url": local, "header.A": "{token}", "login_token_pattern": "a+"}, "parentheses"),
        ({"proxy": "http://user:MARKER@[bad"}, "not a valid URL"),
        ({"signing_secret": "MARKER!"}, "base64"),
        ({"signing_secret": "c2VjcmV0", "header.webhook-id": "{key}"}, "signatures cover"),
        ({"reject_if": "failed"}, "must start with statuses"),
        ({"reject_if": "200 (open"}, "regular expression"),
        ({"lookup_url": local + "/{id}"}, "add a line such as: found_if = 200 "),
        ({"found_if": "200"}, "without lookup_url"),
        ({"form.file": "{payload}"}, "without body = multipart"),
        ({"body": "multipart"}, "needs a field"),
        ({"body": "template"}, "needs body_template"),
        ({"ca_file": "missing.pem"}, "cannot read missing.pem"),
    ]:
        bare_outboxd.transport(**{"plugin": "http", "url": local, **settings})
        result = bare_outboxd.run("check", "--offline", expect=2)
        output = result.stdout + result.stderr
        assert message in output and "outboxd.ini:" in output and "MAR" not in output, (settings, output)
        bare_outboxd.configure({"transport main": None})
