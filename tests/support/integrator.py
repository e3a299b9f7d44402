"""A stand-in e-invoice integrator, with the habits of real ones, behind the three styles of API in etc/examples.

It has no idempotency key: unless `refuses_repeats` is set, an invoice sent twice is issued twice.
"""

import base64
import email.message
import json
import random
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Optional
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

from . import ubl
from .endpoint import Endpoint, Reply, Request, json_reply
from .outboxd import ROOT, Outboxd

MAINTENANCE_PAGE = Reply(503, "<html>Planlı bakım çalışması</html>", {"Content-Type": "text/html"})


@dataclass(frozen=True)
class Invoice:
    uuid: str
    number: str
    document: bytes


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


REPEAT = 1001, "Bu ETTN daha önce kullanılmış"
NO_CREDIT = 2000, "Kontörünüz yetersiz"
INVALID = 2001, "Alıcının vergi numarası geçersiz"
UNKNOWN = 4004, "Fatura bulunamadı"
NO_SESSION = 4010, "Oturum geçersiz"


def form_fields(request: Request) -> dict[str, email.message.Message]:
    message = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
                                       + request.body)
    return {str(part.get_param("name", header="Content-Disposition")): part
            for part in message.walk() if not part.is_multipart()}


class Integrator(Endpoint):
    SECRET = "stand-in-secret"

    def __init__(self, seed: int = 1) -> None:
        super().__init__(self._route)
        self.issued: list[Invoice] = []
        self.tokens: dict[str, float] = {}  # When each expires.
        self.token_lifetime = 300.0
        self.has_credit = True
        self.refuses_repeats = False
        self.outage: Optional[Reply] = None  # The answer to everything.
        self.before_issuing: Callable[[], object] = lambda: None  # A lookup does not see the invoice until it returns.
        self.lost_share = 0.0  # Of the replies to invoices that were issued.
        self.lost_replies = 0
        self._chance = random.Random(seed)
        self._lock = threading.Lock()

    def install_example(self, outboxd: Outboxd, name: str, **overrides: object) -> None:
        """Gives `outboxd` the transport of etc/examples/NAME.ini, aimed at this integrator."""
        text = (ROOT / f"etc/examples/{name}.ini").read_text()
        for key, value in overrides.items():
            text = re.sub(rf"(?m)^{re.escape(key)} = .*\n", "", text) + ("" if value is None else f"{key} = {value}\n")
        (outboxd.directory / "conf.d").mkdir(exist_ok=True)
        (outboxd.directory / "conf.d/invoices.ini").write_text(text)
        outboxd.env.update(INTEGRATOR_URL=self.url, INTEGRATOR_SECRET=self.SECRET)

    def _route(self, request: Request) -> Optional[Reply]:
        if self.outage:
            return self.outage
        api = urlsplit(request.target).path.split("/")[1]
        serve = {"einvoice": self._multipart_api, "oauth": self._login, "api": self._json_api, "soap": self._soap_api}
        try:
            return serve[api](request) if api in serve else Reply(404)
        except ConnectionAbortedError:
            return None

    def _issue(self, document: bytes) -> Invoice:
        uuid, tax_number = ubl.uuid_and_tax_number(document)
        if not self.has_credit:
            raise Refusal(*NO_CREDIT)
        if not uuid or not re.fullmatch(r"\d{10}", tax_number or ""):
            raise Refusal(*INVALID)
        self.before_issuing()
        with self._lock:
            if self.refuses_repeats and any(earlier.uuid == uuid for earlier in self.issued):
                raise Refusal(*REPEAT)
            invoice = Invoice(uuid, f"ORN{time.gmtime().tm_year}{len(self.issued) + 1:09}", document)
            self.issued.append(invoice)
            if self._chance.random() < self.lost_share:
                self.lost_replies += 1
                raise ConnectionAbortedError
        return invoice

    def _find(self, uuid: Optional[str]) -> Invoice:
        for invoice in self.issued:
            if invoice.uuid == uuid:
                return invoice
        raise Refusal(*UNKNOWN)

    def _new_token(self) -> str:
        token = secrets.token_urlsafe()
        self.tokens[token] = time.monotonic() + self.token_lifetime
        return token

    def _is_valid(self, token: Optional[str]) -> bool:
        return time.monotonic() < self.tokens.get(token or "", 0)

    def _multipart_api(self, request: Request) -> Reply:
        """A static key, and errors with a status and a code."""
        if request.headers["Authorization"] != f"Bearer {self.SECRET}":
            return Reply(401)
        try:
            if request.method == "GET":
                invoice = self._find(request.target.split("/")[2])
            else:
                invoice = self._issue(form_fields(request)["file"].get_payload(decode=True))
        except Refusal as refusal:
            status = {REPEAT[0]: 409, UNKNOWN[0]: 404}.get(refusal.code, 422)
            return json_reply({"Errors": [{"Code": refusal.code, "Description": refusal.message}]}, status)
        return json_reply({"UUID": invoice.uuid, "InvoiceNumber": invoice.number})

    def _login(self, request: Request) -> Reply:
        if parse_qs(request.body.decode()).get("client_secret") != [self.SECRET]:
            return json_reply({"error": "invalid_client"}, 400)
        return json_reply({"access_token": self._new_token(), "expires_in": self.token_lifetime})

    def _json_api(self, request: Request) -> Reply:
        """Short-lived tokens, and refusals inside a 200."""
        if not self._is_valid(request.headers.get("Authorization", "").removeprefix("Bearer ")):
            return Reply(401)
        try:
            if request.method == "GET":
                invoice = self._find(parse_qs(urlsplit(request.target).query)["ettn"][0])
            else:
                invoice = self._issue(base64.b64decode(json.loads(request.body)["ubl"], validate=True))
        except Refusal as refusal:
            return json_reply({"succeed": False, "errorCode": refusal.code, "message": refusal.message})
        return json_reply({"succeed": True, "data": {"ettn": invoice.uuid, "docNo": invoice.number}})

    def _soap_api(self, request: Request) -> Reply:
        """A session id in the body, and every error as a fault with status 500."""
        try:
            status, content = 200, self._soap_call(request)
        except Refusal as refusal:
            status, content = 500, (f"<s:Fault><faultcode>s:Client</faultcode><faultstring>{refusal.message}"
                                    f"</faultstring><detail><Code>{refusal.code}</Code></detail></s:Fault>")
        return Reply(status, '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/">'
                             f"<s:Body>{content}</s:Body></s:Envelope>", {"Content-Type": "text/xml; charset=utf-8"})

    def _soap_call(self, request: Request) -> str:
        action = json.loads(request.headers["SOAPAction"])  # SOAP 1.1 demands the quotes.
        call = ElementTree.fromstring(request.body).find(f"{{*}}Body/{action}")
        assert call is not None and request.headers.get_content_type() == "text/xml"
        if action == "Login" and call.findtext("Password") == self.SECRET:
            return f"<LoginResponse><SessionId>{self._new_token()}</SessionId></LoginResponse>"
        if not self._is_valid(call.findtext("SessionId")):
            raise Refusal(*NO_SESSION)
        if action == "SendInvoice":
            invoice = self._issue(call.findtext("Content", "").encode())
        else:
            invoice = self._find(call.findtext("UUID"))
        return f"<{action}Response><InvoiceNumber>{invoice.number}</InvoiceNumber></{action}Response>"
