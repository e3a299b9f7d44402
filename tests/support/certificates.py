"""A certificate authority for TLS tests."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Union

from .process import HOST, unique_name


@dataclass(frozen=True)
class Identity:
    """PEM files. The key is unencrypted PKCS#8; `bundle` holds the key, then the certificate."""

    certificate: Path
    key: Path
    bundle: Path

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


class CertificateAuthority:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own = self._create(unique_name("ca"), "-addext", "keyUsage=keyCertSign")
        self.certificate = self._own.certificate

    def issue(self, common_name: str = "localhost", alt_names: str = f"DNS:localhost,IP:{HOST}") -> Identity:
        """Good for a server or a client."""
        return self._create(common_name, "-CA", self._own.certificate, "-CAkey", self._own.key,
                            "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={alt_names}")

    def _create(self, common_name: str, *arguments: Union[str, Path]) -> Identity:
        stem = self._directory / unique_name("identity")
        identity = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"), stem.with_suffix(".pem"))
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
                        "-days", "2", "-subj", f"/CN={common_name}", "-keyout", identity.key,
                        "-out", identity.certificate, *arguments], check=True, capture_output=True)
        identity.bundle.write_text(identity.key.read_text() + identity.certificate.read_text())
        return identity
