"""Real servers, fault injection and checks for the end-to-end tests and the benchmark."""

from .certificates import CertificateAuthority, Identity
from .kafka import Kafka, KafkaNode, Record
from .ledger import Ledger
from .outboxd import PREFIX, ROOT, Outboxd, read_json_lines
from .postgres import Connection, Database, PgBouncer, Postgres, postgres_program
from .process import HOST, Process, Server, free_port, is_listening, unique_name
from .proxy import TcpProxy
from .rabbitmq import Message, RabbitMQ
from .waiting import holds_for, wait_for
from .writer import Event, Writer

__all__ = [
    "CertificateAuthority", "Connection", "Database", "Event", "HOST", "Identity", "Kafka", "KafkaNode", "Ledger",
    "Message", "Outboxd", "PREFIX", "PgBouncer", "Postgres", "Process", "ROOT", "RabbitMQ", "Record", "Server",
    "TcpProxy", "Writer", "free_port", "holds_for", "is_listening", "postgres_program", "read_json_lines",
    "unique_name", "wait_for",
]
