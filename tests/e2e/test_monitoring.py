"""/metrics, /healthz and /readyz, the alerts and the dashboard, logs, and systemd's notifications."""

import contextlib
import json
import math
import re
import signal
import socket
import subprocess

import pytest
import yaml

from support import HOST, ROOT, TcpProxy, free_port, is_listening, unique_name, wait_for
from support.prometheus import Prometheus, get, scrape
from support.scripted import Scripted, script

ALERTS = ROOT / "etc/prometheus-alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
ROUTE = '{outbox="default",transport="main"}'


@pytest.fixture
def port(outboxd):
    number = free_port()
    outboxd.configure({"outboxd": {"listen": f"{HOST}:{number}"}})
    return number


def start(outboxd, port):
    relay = outboxd.start()
    relay.wait_until(lambda: is_listening(port) and get(port, "/readyz")[0] == 200, "readiness")
    return relay


def wait_for_samples(port, expected):
    wait_for(lambda: expected.items() <= scrape(port).items(), f"the samples {expected}")


@pytest.mark.tsan
def test_metrics_are_exact_and_well_formed(outboxd, writer, db, port):
    Scripted(outboxd, topics="events")
    Scripted(outboxd, 'we"ird\\', topics="down", breaker_threshold=1, breaker_cooldown="1h",
             breaker_cooldown_max="1h").answer_all("unavailable")
    writer.write(4, key="fine", payload="private")
    writer.write(key="flaky", headers=script("failed confirmed"))
    writer.write(3, key="bad", headers=script("rejected"))
    writer.write(6, topic="stray")
    writer.write(7, topic="down")
    db.execute("UPDATE outboxd.outbox SET created_at = now() - interval '10min' WHERE key = 'flaky' OR topic = 'down'")
    start(outboxd, port)
    route, weird = ROUTE[:-1], r'transport="we\"ird\\"}'

    wait_for_samples(port, {
        f"outboxd_delivered_total{ROUTE}": 5, f"outboxd_pending_events{ROUTE}": 0, f"outboxd_held_events{ROUTE}": 2,
        f"outboxd_dead_letters{ROUTE}": 1, 'outboxd_unrouted_events{outbox="default"}': 6, "outboxd_relays": 1,
        f'outboxd_failures_total{route},class="failed"}}': 1, f'outboxd_failures_total{route},class="rejected"}}': 1,
        f'outboxd_delivery_latency_seconds_bucket{route},le="300"}}': 4,
        f'outboxd_delivery_latency_seconds_bucket{route},le="3600"}}': 5,
        'outboxd_pending_events{outbox="default",' + weird: 7, "outboxd_breaker_state{" + weird: 1,
        'outboxd_breaker_state{transport="main"}': 0})

    samples = scrape(port)
    assert 600 < samples[f"outboxd_delivery_latency_seconds_sum{ROUTE}"] < 900
    assert 600 <= samples['outboxd_oldest_pending_seconds{outbox="default",' + weird] < 700
    assert 99 <= samples['outboxd_retry_budget_tokens{transport="main"}'] <= 100
    text = get(port, "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert "private" not in text and (get(port, "/readyz")[0], get(port, "/other")[0]) == (200, 404)
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in re.findall(r"# TYPE (\S+)", text) if f"`{name}`" not in manual] == []


def test_counters_and_the_listener_outlast_reloads(outboxd, writer, port):
    destination = Scripted(outboxd)
    relay = start(outboxd, port)
    destination.wait_for(writer.write(3))
    with socket.create_connection((HOST, port)) as early:
        relay.send_signal(signal.SIGHUP)
        relay.wait_for_log("reloaded;")
        early.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b" 200 " in early.recv(100)
    writer.write(2)
    wait_for_samples(port, {f"outboxd_delivered_total{ROUTE}": 5})

    other = free_port()
    outboxd.configure({"outboxd": {"listen": f"{HOST}:{other}"}})
    with socket.create_server((HOST, other)):
        assert "cannot listen" in outboxd.run("run", expect=1).stderr
        relay.send_signal(signal.SIGHUP)
        relay.wait_for_log("cannot listen")
        wait_for(lambda: is_listening(port), "the old address")
        assert scrape(port)["outboxd_reload_failed"] == 1
    relay.send_signal(signal.SIGHUP)
    wait_for(lambda: is_listening(other), "the new address")
    wait_for_samples(other, {f"outboxd_delivered_total{ROUTE}": 5, "outboxd_reload_failed": 0})
    assert not is_listening(port)


def test_a_silent_database_costs_readiness_but_not_health_or_scrapes(outboxd, db, port):
    Scripted(outboxd)
    with TcpProxy(db.cluster.port) as proxy:
        outboxd.configure({"database": {"url": db.url_for(port=proxy.port)}, "outboxd": {"lease": "1s"}})
        relay = start(outboxd, port)
        wait_for_samples(port, {"outboxd_database_up": 1})
        proxy.blackhole()
        wait_for(lambda: get(port, "/readyz")[0] == 503, "readiness to end")
        wait_for_samples(port, {"outboxd_database_up": 0, f"outboxd_delivered_total{ROUTE}": 0})
        assert get(port, "/healthz")[0] == 200
        proxy.cut()
        proxy.restore()
        wait_for(lambda: get(port, "/readyz")[0] == 200, "readiness to return")
        wait_for_samples(port, {"outboxd_database_up": 1})
        assert relay.stop() == 0


# For each alert: a series, a value that is well, and one that is not.
INCIDENTS = {
    "OutboxdNoRelay": ("outboxd_relays", 1, 0),
    "OutboxdDatabaseUnreachable": ("outboxd_database_up", 1, 0),
    "OutboxdEventsAreLate": (f"outboxd_oldest_pending_seconds{ROUTE}", 20, 400),
    "OutboxdBreakerOpen": ('outboxd_breaker_state{transport="main"}', 0, 2),
    "OutboxdDeadLetters": (f"outboxd_dead_letters{ROUTE}", 0, 1),
    "OutboxdUnroutedEvents": ('outboxd_unrouted_events{outbox="default"}', 0, 1),
    "OutboxdOutboxStopped": ('outboxd_outbox_stopped{outbox="legacy"}', 0, 1),
    "OutboxdUnsettledEvents": (f"outboxd_unsettled_events{ROUTE}", 0, 1),
    "OutboxdReloadFailed": ("outboxd_reload_failed", 0, 1),
    "OutboxdCaptureStopped": ('outboxd_capture_streaming{outbox="wal"}', 1, 0),
    "OutboxdSlotKeepsWal": ('outboxd_capture_retained_bytes{outbox="wal"}', 10**6, 10**10),
    "OutboxdInboxIsLate": ('outboxd_inbox_oldest_pending_seconds{inbox="a"}', 20, 400),
    "OutboxdInboxQuarantine": ('outboxd_inbox_quarantined_messages{inbox="a"}', 0, 1),
}


def test_each_alert_fires_in_its_incident_and_has_an_owner_and_a_runbook_entry(tmp_path):
    tests = []
    for rule in RULES:
        series, well, unwell = INCIDENTS[rule["alert"]]
        firing = f'count(ALERTS{{alertname="{rule["alert"]}",alertstate="firing",owner!=""}})'
        tests.append({"interval": "1m", "input_series": [{"series": series, "values": f"{well}+0x20 {unwell}+0x20"}],
                      "promql_expr_test": [{"expr": firing, "eval_time": "20m", "exp_samples": []},
                                           {"expr": firing, "eval_time": "40m", "exp_samples": [{"value": 1}]}]})
        assert f"\n## {rule['alert']}\n" in (ROOT / "docs/runbook.md").read_text()
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yml"], check=True)


def test_every_query_of_the_dashboard_finds_numbers(outboxd, writer, port):
    Scripted(outboxd, reply_inbox="replies")
    start(outboxd, port)
    dashboard = json.loads((ROOT / "etc/grafana-dashboard.json").read_text())
    queries = [target["expr"].replace("$job", ".*").replace("$__rate_interval", "1m")
               for panel in dashboard["panels"] for target in panel["targets"]]
    known = set(re.findall(r"# TYPE (\S+)", get(port, "/metrics")[1]))
    assert {name for rule in RULES for name in re.findall(r"outboxd_\w+", rule["expr"])} <= known
    with Prometheus(port) as prometheus, writer.traffic(threads=1, pause=0.1):
        for query in queries:
            wait_for(lambda: any(math.isfinite(float(row["value"][1])) for row in prometheus.query(query)), query, 60)


def test_json_logs_name_the_event_and_an_outage_is_a_few_lines(outboxd, writer):
    destination = Scripted(outboxd, breaker_cooldown="1ms", breaker_cooldown_max="1ms")
    outboxd.configure({"outboxd": {"log_format": "json"}})
    [bad] = writer.write(topic='a "b"\n', payload="private", headers={**script("rejected"), "correlation-id": "req-1"})
    relay = outboxd.start()
    relay.wait_for_log("dead letter")
    destination.answer_all("unavailable")
    writer.write(200, keys=200)
    wait_for(lambda: len(destination.sends()) > 300, "many failures")
    relay.stop()
    lines = [json.loads(line) for line in relay.log.splitlines()]
    expected = {"level": "error", "event_id": bad, "topic": 'a "b"\n', "transport": "main", "class": "rejected",
                "correlation_id": "req-1"}
    assert any(expected.items() <= line.items() for line in lines)
    assert len(lines) < 12 and "more like this" in relay.log and "private" not in relay.log


def test_systemd_hears_of_readiness_life_and_the_end(outboxd):
    Scripted(outboxd)
    name = unique_name("notify")
    with contextlib.closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(30)
        outboxd.env["NOTIFY_SOCKET"] = f"@{name}"
        relay = outboxd.start()
        assert [manager.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        relay.send_signal(signal.SIGTERM)
        wait_for(lambda: manager.recv(100) == b"STOPPING=1", "the notice")
        assert relay.wait() == 0
