"""A throwaway RabbitMQ node."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Optional

import pika

from .process import HOST, Process, Server, free_port, is_listening, key_value_lines, unique_name

BIN = "/usr/lib/rabbitmq/bin"


@dataclass(frozen=True)
class Message:
    exchange: str
    routing_key: str
    properties: Any
    body: bytes

    @property
    def id(self) -> str:
        return str(self.properties.message_id)


class RabbitMQ(Server):
    """`settings` are lines of rabbitmq.conf, and `erlang_args` reach what that cannot. The login is guest:guest."""

    process: Process

    def __init__(self, settings: Optional[Mapping[str, object]] = None, erlang_args: str = "") -> None:
        super().__init__()
        self.port = free_port()
        self.url = self.url_for()
        self.settings: dict[str, object] = {"listeners.tcp.1": f"{HOST}:{self.port}", "log.console": "true",
                                            "log.file": "false", **(settings or {})}
        self._epmd_port = free_port()
        self._env = {
            "HOME": str(self.directory),
            "ERL_CRASH_DUMP": str(self.directory / "erl_crash.dump"),
            "LC_ALL": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.directory / "absent.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.write_file("enabled_plugins", "[].\n")),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory),
            # Idle schedulers would otherwise spin, and starve the other tests.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS":
                "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1} " + erlang_args,
        }

    def url_for(self, port: Optional[int] = None, login: str = "guest:guest") -> str:
        return f"amqp://{login}@{HOST}:{port or self.port}/%2F"

    def start(self) -> None:
        """Starts, or starts again, with `self.settings`."""
        # Erlang would start a port mapper that outlives us.
        if not is_listening(self._epmd_port):
            epmd = self.spawn(["epmd"], "epmd.log", self._env)
            epmd.wait_until(lambda: is_listening(self._epmd_port), "epmd is up")
        self.write_file("rabbitmq.conf", key_value_lines(self.settings))
        self.process = self.spawn([f"{BIN}/rabbitmq-server"], env=self._env)
        self.process.wait_for_log("Server startup complete", timeout=180)

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def ctl(self, *arguments: str) -> str:
        """Runs rabbitmqctl, which takes about a second."""
        return self.run([f"{BIN}/rabbitmqctl", *arguments], self._env)

    @contextlib.contextmanager
    def channel(self) -> Iterator[Any]:
        with pika.BlockingConnection(pika.URLParameters(self.url)) as connection:
            yield connection.channel()

    def create_queue(self, name: Optional[str] = None, arguments: Optional[Mapping[str, object]] = None) -> str:
        """A durable queue; returns the name, a unique one by default."""
        queue = name or unique_name("queue")
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, arguments=arguments)
        return queue

    def take(self, queue: str) -> list[Message]:
        """Removes and returns all that the queue holds now."""
        messages: list[Message] = []
        with self.channel() as channel:
            while True:
                method, properties, body = channel.basic_get(queue, auto_ack=True)
                if not method:
                    return messages
                messages.append(Message(method.exchange, method.routing_key, properties, body))
