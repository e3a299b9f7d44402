"""The tutorial's commands as printed, the two examples, and what `plugin-test` passes and fails."""

import os
import re
import subprocess

import pytest

from support import HOST, PREFIX, ROOT, Server, free_port, wait_for
from support.endpoint import Endpoint
from support.outboxd import SANITIZER_ENV

KIT_ENV = {**os.environ, **SANITIZER_ENV, "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig"),
           "PATH": f"{PREFIX}/bin:{os.environ['PATH']}"}
EXAMPLE_STEPS, REDIS_STEPS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)


class Redis(Server):
    def start(self):
        self.port = getattr(self, "port", None) or free_port()
        self.process = self.spawn(["redis-server", "--bind", HOST, "--port", str(self.port), "--appendonly", "yes",
                                   "--appendfsync", "always"])
        self.process.wait_for_log("Ready to accept connections")

    def field(self, stream, name):
        words = self.run(["redis-cli", "-h", HOST, "-p", str(self.port), "XRANGE", stream, "-", "+"]).split("\n")
        return [value for key, value in zip(words, words[1:]) if key == name]


def shell(script, directory):
    result = subprocess.run(["sh", "-ec", script], cwd=directory, env=KIT_ENV, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compile_plugin(source, directory):
    (directory / "plugin.c").write_text(source)
    shell("cc -shared -fPIC $(pkg-config --cflags outboxd) plugin.c -o plugin.so", directory)
    return directory / "plugin.so"


def plugin_test(plugin, *settings, expect=0):
    result = subprocess.run([PREFIX / "bin/outboxd", "plugin-test", plugin, *settings], env=KIT_ENV, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == expect, result.stdout
    return result.stdout


def assert_all_passed(report, skipped=0):
    assert len(re.findall(r"^ok ", report, re.M)) == 6 - skipped, report
    assert "101 confirmed" in report and "events/s" in report, report


def test_the_first_example_builds_passes_and_delivers(outboxd, writer, tmp_path):
    assert_all_passed(shell(EXAMPLE_STEPS, tmp_path), skipped=1)
    assert shell("pkg-config --variable=plugindir outboxd", tmp_path) == f"{PREFIX}/lib/outboxd\n"

    outboxd.transport(plugin=tmp_path / "example.so")
    writer.write(3)
    writer.check([line.split()[1] for line in outboxd.drain().stdout.splitlines() if line.startswith("event ")])


def test_the_redis_example_passes_and_outlasts_a_crash(outboxd, writer, tmp_path):
    with Redis() as redis:
        assert_all_passed(shell(REDIS_STEPS.replace("6379", str(redis.port)), tmp_path))

        outboxd.transport(plugin=tmp_path / "redis.so", port=redis.port, max_attempts=1, breaker_cooldown="50ms")
        outboxd.run("check")
        writer.write(200, keys=20, payload="a b")
        outboxd.start()
        outboxd.wait_for_status(pending=0)
        redis.process.kill()
        writer.write(200, keys=20, payload="a b")
        wait_for(lambda: "refused" in outboxd.run("status").stdout, "status names the cause")
        redis.start()
        outboxd.wait_for_status(pending=0, dead_letters=0)
        writer.check(redis.field(writer.topic, "id"))
        assert set(redis.field(writer.topic, "payload")) == {"a b"}


def shipped(name):
    return PREFIX / f"lib/outboxd/{name}.so"


def test_the_file_plugin_passes(tmp_path):
    assert_all_passed(plugin_test(shipped("file"), f"path={tmp_path}/events"), skipped=1)


def test_the_amqp_plugin_passes(rabbitmq):
    queue = rabbitmq.create_queue(arguments={"x-max-length": 10})
    assert_all_passed(plugin_test(shipped("amqp"), f"url={rabbitmq.url}", f"topics={queue}"))


def test_the_kafka_plugin_passes(kafka):
    assert_all_passed(plugin_test(shipped("kafka"), f"brokers={kafka.bootstrap}", f"topics={kafka.create_topic()}"))


def test_the_http_plugin_passes():
    with Endpoint() as endpoint:
        assert_all_passed(plugin_test(shipped("http"), f"url={endpoint.url}"))


def test_it_says_so_when_nothing_was_confirmed():
    assert "nothing was confirmed" in plugin_test(shipped("amqp"), f"url=amqp://{HOST}:{free_port()}")


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    return compile_plugin((ROOT / "tests/support/broken_plugin.c").read_text(), tmp_path_factory.mktemp("broken"))


@pytest.mark.parametrize("fault, check, finding", [
    ("mute open", "one verdict", "without calling `fail`"),
    ("no verdict", "one verdict", "no verdict"),
    ("two verdicts", "one verdict", "second verdict"),
    ("invalid verdict", "one verdict", "invalid verdict"),
    ("no summary", "one verdict", "no summary"),
    ("answers from a thread", "one verdict", "another thread"),
    ("reads after the verdict", "one verdict", "(crashed|ended the process) in `poll`"),
    ("quotes the payload", "one verdict", "holds a payload"),
    ("logs a secret", "one verdict", "secret option password"),
    ("hangs", "one verdict", "`send` did not return"),
    ("exits", "one verdict", "ended the process"),
    ("needs a key", "odd events", "crashed in `send`"),
    ("small buffer", "large events", "crashed in `send`"),
    ("confirms in an outage", "unreachable", "cannot have arrived"),
    ("blames the event", "unreachable", "OUTBOXD_UNAVAILABLE"),
    ("interrupt blocks", "close while busy", "`interrupt` did not return"),
    ("slow close", "close while busy", "`close` did not return"),
    ("keeps abandoned events", "close while busy", "after `close`"),
    ("opens once", "close while busy", "cannot open"),
    ("wears out", "throughput", "crashed in `send`"),
])
def test_a_broken_plugin_fails(broken, fault, check, finding):
    report = plugin_test(broken, f"fault={fault}", f"port={free_port()}", "password=sesame-street", "timeout=50ms",
                         "connect_timeout=50ms", expect=1)
    assert re.search(rf"^FAIL +{check}.*{finding}", report, re.M), report
    assert "sesame" not in report


def test_the_same_plugin_passes_without_its_fault(broken):
    assert_all_passed(plugin_test(broken, f"port={free_port()}"))


@pytest.mark.parametrize("change, reason", [
    (("OUTBOXD_PLUGIN_HEAD", ".abi_major = 2, .size = sizeof(struct outboxd_plugin)"), r"2\.0.*1\.\d"),
    (("OUTBOXD_PLUGIN_HEAD", ".abi_major = 1, .abi_minor = 99, .size = sizeof(struct outboxd_plugin)"), r"1\.99"),
    (("outboxd_plugin outboxd_plugin", "outboxd_plugin misnamed"), "outboxd_plugin"),
], ids=["major", "minor", "symbol"])
def test_a_foreign_plugin_is_refused(tmp_path, change, reason):
    source = (ROOT / "plugins/examples/example.c").read_text().replace(*change)
    assert re.search(reason, plugin_test(compile_plugin(source, tmp_path), expect=2))


def test_a_world_writable_plugin_is_refused(broken, tmp_path):
    plugin = tmp_path / "open.so"
    plugin.write_bytes(broken.read_bytes())
    plugin.chmod(0o666)
    assert "writ" in plugin_test(plugin, expect=2)


def test_bad_settings_are_a_usage_error(broken):
    assert "port" in plugin_test(broken, "prot=1", expect=2)
    assert "KEY=VALUE" in plugin_test(broken, "port", expect=2)
