"""The sending side of an HTTP inbox: signs callbacks as providers do, and posts them."""

import base64
import contextlib
import hashlib
import hmac
import http.client
import json
import ssl
import time
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Optional, Union

from .outboxd import Outboxd
from .process import HOST, Process, free_port, is_listening

SECRET = "whsec_c2VjcmV0LW1hcmtlci1mb3ItdGVzdHM="
ADYEN_SECRET = "ABCD"
PAYTR_SALT = "pepper"


def digest(key: Union[str, bytes], text: Union[str, bytes]) -> bytes:
    return hmac.new(key.encode() if isinstance(key, str) else key, text.encode() if isinstance(text, str) else text,
                    hashlib.sha256).digest()


def digest_base64(key: Union[str, bytes], text: Union[str, bytes]) -> str:
    return base64.b64encode(digest(key, text)).decode()


def stripe_headers(body: bytes, secret: str = SECRET, age: int = 0) -> dict[str, str]:
    timestamp = int(time.time()) - age
    return {"Stripe-Signature": f"t={timestamp},v1={digest(secret, b'%d.%s' % (timestamp, body)).hex()}"}


def stripe_body(event_id: str, **fields: object) -> bytes:
    return json.dumps({"id": event_id, **fields}).encode()


def adyen_body(code: str, reference: str, account: str = "Shop", value: int = 0, **unsigned: object) -> bytes:
    signature = digest_base64(bytes.fromhex(ADYEN_SECRET), f"{reference}::{account}::{value}:EUR:{code}:true")
    item: dict[str, object] = {
        "eventCode": code, "pspReference": reference, "merchantAccountCode": account, "success": "true",
        "amount": {"value": value, "currency": "EUR"}, "additionalData": {"hmacSignature": signature}, **unsigned}
    return json.dumps({"notificationItems": [{"NotificationRequestItem": item}]}).encode()


def paytr_body(order: str, status: str, amount: str) -> bytes:
    return urllib.parse.urlencode({"merchant_oid": order, "status": status, "total_amount": amount,
                                   "hash": digest_base64(SECRET, order + PAYTR_SALT + status + amount)}).encode()


class Callbacks:
    """One port of a daemon, and the inboxes on it."""

    def __init__(self, outboxd: Outboxd) -> None:
        self.outboxd = outboxd
        self.port = free_port()
        self._names: set[str] = set()
        self.tls: Optional[ssl.SSLContext] = None

    def inbox(self, name: str = "payments", **settings: object) -> None:
        """Adds or changes an inbox at /NAME; by default one for Stripe."""
        self._names.add(name)
        self.outboxd.configure({f"inbox {name}": {"plugin": "http", "listen": f"{HOST}:{self.port}", "path": f"/{name}",
                                                  "verify": "stripe", "secret": SECRET, **settings}})

    def start(self) -> Process:
        daemon = self.outboxd.start()
        daemon.wait_until(lambda: is_listening(self.port), "the port is open")
        if len(self._names) > 1:  # The first to be ready opens the port.
            daemon.wait_until(lambda: all(self.post(b"", {}, name, "GET")[0] == 405 for name in self._names),
                              "every inbox answers")
        return daemon

    def connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(HOST, self.port, timeout=30, context=self.tls)
        return http.client.HTTPConnection(HOST, self.port, timeout=30)

    def post(self, body: Union[bytes, Iterable[bytes]], headers: Mapping[str, str], name: str = "payments",
             method: str = "POST") -> tuple[int, str]:
        """Returns the status and the text. A body in pieces is sent chunked."""
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, f"/{name}", body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def stripe(self, event_id: str, name: str = "payments", **fields: object) -> int:
        """Posts a correctly signed event, and returns the status."""
        body = stripe_body(event_id, **fields)
        return self.post(body, stripe_headers(body), name)[0]
