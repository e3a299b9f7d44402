"""What stands in front of a destination: maintenance pages, client certificates, and HTTP/2's refusals."""

import collections

import pytest

from support import HOST, Process, free_port, wait_for
from support.endpoint import Endpoint, Reply, page_reply
from support.nginx import Nginx, tls_nginx

QUICK = {"backoff_base": "10ms", "backoff_cap": "50ms", "breaker_cooldown": "50ms", "breaker_cooldown_max": "200ms"}


def delivered(nginx):
    return [line["id"] for line in nginx.served() if line["status"] == "200"]


def wait_for_probes(outboxd, requests):
    wait_for(lambda: outboxd.status()["transports"]["main"]["breaker"] != "closed", "the breaker to open")
    opened = len(requests())
    wait_for(lambda: len(requests()) > opened + 3, "some probes")


def test_a_maintenance_page_that_refuses_posts_is_an_outage(outboxd, writer):
    with Nginx("root .; error_page 503 @maintenance; location @maintenance { rewrite ^ /page.html break; }"
               "location / { if (-f $document_root/page.html) { return 503; } return 200; }") as nginx:
        page = nginx.write_file("page.html", "<html>Back soon</html>")
        outboxd.transport(plugin="http", url=nginx.url + "/hook", max_attempts=1, **QUICK)
        writer.write(200, keys=200)
        outboxd.start()
        wait_for_probes(outboxd, nginx.served)
        assert {line["status"] for line in nginx.served()} == {"405"}
        assert "HTTP 405" in outboxd.run("status", "--check", expect=1).stdout
        page.unlink()
        outboxd.wait_for_status(pending=0, dead_letters=0)
        wait_for(lambda: len(delivered(nginx)) >= 200)
        writer.check(delivered(nginx))


def test_a_400_for_a_missing_client_certificate_is_an_outage_after_the_first_few(outboxd, writer, ca):
    with tls_nginx(ca, "ssl_verify_client on;") as nginx:
        outboxd.transport(plugin="http", url=nginx.url, ca_file=ca.certificate, **QUICK)
        writer.write(200, keys=200)
        relay = outboxd.start()
        wait_for_probes(outboxd, nginx.served)
        assert {line["status"] for line in nginx.served()} == {"400"}
        relay.stop()

        outboxd.transport(cert_file=ca.issue("erp").bundle)
        outboxd.drain(expect=1)
        dead = [letter["id"] for letter in outboxd.dead_letters()]
        assert len(dead) == 4
        wait_for(lambda: len(delivered(nginx)) >= 196)
        writer.check(delivered(nginx), excused=dead)


def test_a_maintenance_page_with_status_200_confirms_nothing(outboxd, writer):
    with Endpoint() as endpoint:
        outboxd.transport(plugin="http", url=endpoint.url, **QUICK)
        outboxd.start()
        writer.write()
        wait_for(lambda: endpoint.accepted)
        outboxd.wait_for_status(pending=0)
        endpoint.respond = lambda _: page_reply(200)
        ids = writer.write(20, keys=20)
        wait_for_probes(outboxd, lambda: endpoint.requests)

        served = []
        endpoint.respond = lambda request: served.append(request.id) or Reply()
        outboxd.wait_for_status(pending=0, dead_letters=0)
        assert sorted(served) == sorted(ids)


def test_an_endpoint_that_always_answers_with_a_page_confirms(outboxd, writer):
    with Endpoint(lambda _: page_reply(200)) as endpoint:
        outboxd.transport(plugin="http", url=endpoint.url)
        writer.write(5)
        outboxd.drain()
        writer.check(endpoint.accepted)


@pytest.mark.parametrize("count, size, requests_per_connection", [(1500, 10, 100), (150, 260_000, 20)])
def test_streams_behind_a_goaway_were_not_sent(outboxd, writer, ca, count, size, requests_per_connection):
    with tls_nginx(ca, f"keepalive_requests {requests_per_connection};") as nginx:
        outboxd.transport(plugin="http", url=nginx.url, ca_file=ca.certificate, on_unknown="dead_letter", http2=True)
        writer.write(count, keys=50, payload=b"x" * size)
        outboxd.drain()
        wait_for(lambda: len(delivered(nginx)) >= count)
        writer.check(delivered(nginx))


def test_an_answer_that_comes_before_a_large_body_has_left_is_heard(outboxd, writer, ca):
    with tls_nginx(ca, "client_max_body_size 100k;") as nginx:
        outboxd.transport(plugin="http", url=nginx.url, ca_file=ca.certificate, max_attempts=1, retry_for="0s",
                          breaker_threshold=1000)
        writer.write(50, keys=50, payload=b"x" * 260_000)
        outboxd.drain(expect=1)
    assert [letter["error"][:8] for letter in outboxd.dead_letters()] == ["HTTP 413"] * 50


def test_a_server_that_always_answers_early_costs_few_duplicates(outboxd, writer, ca):
    with tls_nginx(ca, "location /hook { return 204; }") as nginx:
        outboxd.transport(plugin="http", url=nginx.url + "/hook", ca_file=ca.certificate, max_in_flight=16, **QUICK)
        writer.write(2000, keys=50)
        outboxd.drain()
        wait_for(lambda: len({line["id"] for line in nginx.served()}) == 2000)
        assert len(nginx.served()) <= 2000 + 2 * 16, "more than the requests around the first dropped answer"


# It treats an event's first request as the path says, and logs each request that it acts on.
HTTP2_SERVER = """
const http2 = require("http2"), [pem, host, port] = process.argv.slice(1), codes = http2.constants, seen = new Set();
const bundle = require("fs").readFileSync(pem);
http2.createSecureServer({key: bundle, cert: bundle, allowHTTP1: true}, (request, response) => {
    const id = request.headers["idempotency-key"], stream = request.stream, session = stream?.session;
    const how = seen.has(id) ? "/serve" : request.url;
    seen.add(id);
    request.resume().on("end", () => {
        if (how == "/refuse") return stream.close(codes.NGHTTP2_REFUSED_STREAM);
        if (how == "/downgrade") return stream.close(codes.NGHTTP2_HTTP_1_1_REQUIRED);
        console.log("acted on", id);
        if (how == "/serve") return response.end("ok");
        if (how == "/goaway") session.goaway();
        if (how == "/reset" || how == "/reset-and-close") stream.close(codes.NGHTTP2_INTERNAL_ERROR);
        if (how != "/reset") setImmediate(() => session.destroy());
    });
}).listen(port, host, () => console.log("listening"));"""


def test_only_a_refusal_shows_that_a_stream_was_not_acted_on(outboxd, writer, ca, tmp_path):
    port = free_port()
    outboxd.transport(plugin="http", url=f"https://{HOST}:{port}/{{type}}", ca_file=ca.certificate,
                      on_unknown="dead_letter", on_dead_letter="continue", breaker_threshold=100)
    ids = collections.defaultdict(list)
    for how in ["refuse"] * 8 + ["reset", "reset-and-close", "goaway", "close", "downgrade"]:
        ids["serve"] += writer.write(type="serve")  # libcurl behaves differently on a connection that it has used.
        ids[how] += writer.write(type=how)
    server = Process(["node", "-e", HTTP2_SERVER, ca.issue().bundle, HOST, str(port)], tmp_path / "http2.log")
    try:
        server.wait_for_log("listening")
        outboxd.drain(expect=1)
    finally:
        server.kill()
    assert [letter["id"] for letter in outboxd.dead_letters()] == [
        *ids["reset"], *ids["reset-and-close"], *ids["goaway"], *ids["close"]]
    writer.check([line.split()[-1] for line in server.log.splitlines() if line.startswith("acted on")])
