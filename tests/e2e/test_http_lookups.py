"""A lookup's "found" deletes an event and its "absent" sends it again, so neither may be read into another answer."""

import threading

import pytest

from support import wait_for
from support.endpoint import Endpoint, Reply, json_reply, page_reply
from support.nginx import Nginx

QUICK = {"backoff_base": "10ms", "backoff_cap": "50ms", "breaker_cooldown": "50ms", "breaker_cooldown_max": "200ms"}
FOUND = json_reply({"number": "A1"})


@pytest.fixture
def endpoint(outboxd):
    with Endpoint() as server:
        outboxd.transport(plugin="http", url=f"{server.url}/send", lookup_url=server.url + "/find/{id}",
                          found_if='200 "number"', **QUICK)
        yield server


def sends(endpoint):
    return [request.id for request in endpoint.requests if request.method == "POST"]


def lookups(endpoint, event_id):
    return sum(event_id in request.target for request in endpoint.requests)


def test_a_lookup_without_found_if_is_refused_with_a_line_that_works(outboxd, writer, endpoint):
    outboxd.transport(found_if=None)
    line = outboxd.run("run", "--drain", expect=2).stderr.split("such as: found_if = ")[1].strip()
    outboxd.transport(found_if=line)
    answers = [Reply(500), Reply(204), Reply(200, "[]"), Reply(200, "null"), json_reply({"number": None}), FOUND]
    endpoint.respond = lambda _: answers.pop(0)
    [event_id] = writer.write()
    outboxd.drain()
    assert (sends(endpoint), answers) == ([event_id], [])


@pytest.mark.parametrize("rules", [{}, {"found_if": "200", "absent_if": "404"}], ids=["default", "statuses only"])
def test_a_page_or_half_an_answer_is_neither_found_nor_absent(outboxd, writer, endpoint, rules):
    outboxd.transport(breaker_threshold=1000, **rules)
    cut = {"Content-Length": "100", "Connection": "close"}
    unclear = [page_reply(404), Reply(404, "\n<!DOCTYPE html><p>Nothing here"), page_reply(200), Reply(404, "", cut),
               Reply(200, "{", cut), Reply(302, "", {"Location": "/login"})]
    answers = {writer.write(key=f"k{number}")[0]: answer for number, answer in enumerate(unclear)}
    endpoint.respond = lambda request: Reply(500) if request.method == "POST" else answers[request.target[6:]]
    outboxd.start()
    wait_for(lambda: all(lookups(endpoint, event_id) >= 2 for event_id in answers), "a second lookup of each")
    assert sorted(sends(endpoint)) == sorted(answers)

    absent = Reply(404, '{"error": "unknown"}', {"Content-Type": "text/html"})  # As PHP labels it.
    endpoint.respond = lambda request: Reply() if request.method == "POST" else absent
    outboxd.wait_for_status(pending=0, dead_letters=0)
    writer.check(endpoint.accepted)


def test_check_expects_an_unknown_id_to_be_absent(outboxd, endpoint):
    def check(expect):
        result = outboxd.run("check", expect=expect)
        return result.stdout + result.stderr

    endpoint.respond = lambda _: Reply(404)
    outboxd.transport(**{"header.X-Alias": "{header.alias}"})
    check(0)
    with Nginx(f"location /find/ {{ proxy_pass {endpoint.url}; }}") as nginx:
        outboxd.transport(lookup_url=nginx.url + "/fnid/{id}")
        assert "HTTP 404, but as a web page" in check(1)
        outboxd.transport(lookup_url=nginx.url + "/{topic}/{id}")
        assert "check makes up the topic" in check(0)

        outboxd.transport(lookup_url=nginx.url + "/find/{id}")
        endpoint.respond = lambda _: Reply(200, "[]")
        assert "says neither found nor absent" in check(1)
        outboxd.transport(found_if="200")
        assert "events would be lost" in check(1)
        outboxd.transport(found_if='200 "number"', absent_if=r"200 ^\[]")
        check(0)
    assert not sends(endpoint)


@pytest.mark.parametrize("ending", ["timeout", "cut", 503, 524])
def test_a_request_gets_another_timeout_after_it_was_given_up(outboxd, writer, endpoint, ending):
    """A lookup cannot come too late, so only the least wait is asserted."""
    outboxd.transport(timeout="1500ms")

    def respond(request):
        if request.method == "GET":
            return Reply(404)
        if len(sends(endpoint)) > 1:
            return Reply()
        if ending == "timeout":
            return endpoint.hang(request)
        threading.Event().wait(1)
        return None if ending == "cut" else Reply(ending)

    endpoint.respond = respond
    writer.write()
    outboxd.drain()
    first, second = (request.at for request in endpoint.requests if request.method == "POST")
    assert second - first >= 2


def hiding_gateway(endpoint, error_page):
    """nginx gives up on the server after a second, and answers with a page of its own."""
    nginx = Nginx(f"root .; error_page 502 504 {error_page}; location @maintenance {{ rewrite ^ /page.html break; }}"
                  f"location ~ html$ {{ }} location / {{ proxy_pass {endpoint.url}; proxy_read_timeout 1s; }}")
    nginx.write_file("page.html", "<html>Back soon</html>")
    return nginx


@pytest.mark.parametrize("error_page, settings, is_dead_letter", [
    ("@maintenance", {}, False), ("=200 /page.html", {}, False), ("/missing.html", {}, True),
    pytest.param("@maintenance", {"reject_if": "4xx"}, True, marks=pytest.mark.soak),
    pytest.param("=503 /page.html", {}, False, marks=pytest.mark.soak)])
def test_a_gateway_s_page_may_hide_a_request_that_still_runs(outboxd, db, writer, endpoint, error_page, settings,
                                                             is_dead_letter):
    """The server takes two seconds. The relay may not believe "absent" for four."""
    endpoint.respond = lambda request: (
        endpoint.hang(request) if request.method == "POST"
        else FOUND if request.at > endpoint.requests[0].at + 2 else Reply(404))
    with hiding_gateway(endpoint, error_page) as nginx:
        outboxd.transport(url=nginx.url + "/send", timeout="3s", **settings)
        [event_id] = writer.write()
        outboxd.start()
        wait_for(lambda: db.count("outboxd.parked"), "the gateway's answer")
        if is_dead_letter:
            outboxd.run("dlq", "replay", event_id, "--yes")
        wait_for(lambda: not db.count() or len(sends(endpoint)) > 1, "the event's end")
    assert sends(endpoint) == [event_id] and lookups(endpoint, event_id)


def test_without_a_lookup_a_page_that_comes_late_is_an_unknown_outcome(outboxd, writer, endpoint):
    endpoint.respond = endpoint.hang
    with hiding_gateway(endpoint, "=503 /page.html") as nginx:
        outboxd.transport(url=nginx.url, lookup_url=None, found_if=None, on_unknown="dead_letter")
        writer.write()
        outboxd.start()
        wait_for(lambda: outboxd.dead_letters() or len(sends(endpoint)) > 1)
    assert len(sends(endpoint)) == 1


def test_a_reply_that_breaks_off_is_taken_from_the_lookup(outboxd, db, writer, endpoint):
    outboxd.transport(reply_inbox="replies")
    cut = Reply(200, '{"num', {"Content-Length": "100", "Connection": "close"})
    endpoint.respond = lambda request: cut if request.method == "POST" else FOUND
    ids = writer.write()
    outboxd.drain()
    assert (sends(endpoint), db.value("SELECT payload FROM outboxd.inbox")) == (ids, FOUND.body)
