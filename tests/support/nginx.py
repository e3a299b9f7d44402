"""nginx, as a real destination."""

from typing import Optional

from .certificates import CertificateAuthority, Identity
from .process import HOST, Process, Server, free_port, is_listening, unprivileged_user

LOG_FIELDS = ("id", "at", "status", "protocol", "connection", "path")


class Nginx(Server):
    """One server block with these directives. Debian's echo module is loaded, for answers that take time."""

    process: Process

    def __init__(self, directives: str = "return 200;", listen: str = "", log_options: str = "") -> None:
        super().__init__(unprivileged_user())
        self.port = free_port()
        self.url = f"{'https' if 'ssl' in listen else 'http'}://{HOST}:{self.port}"
        self.directives = directives
        self._listen = listen
        self._log_options = log_options

    def start(self) -> None:
        temporary = "".join(f"{name}_temp_path .;" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        configuration = self.write_file("nginx.conf", f"""
            load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{ worker_connections 1000; }}
            http {{
                {temporary}
                log_format brief '$http_idempotency_key $msec $status $server_protocol $connection $uri';
                access_log access.log brief {self._log_options};
                server {{ listen {HOST}:{self.port} {self._listen}; {self.directives} }}
            }}""")
        self.process = self.spawn(["/usr/sbin/nginx", "-e", "stderr", "-p", self.directory, "-c", configuration])
        self.process.wait_until(lambda: is_listening(self.port), "nginx is up")

    def served(self) -> list[dict[str, str]]:
        """The access log. A line is written just after its answer."""
        lines = (self.directory / "access.log").read_text().split("\n")[:-1]
        return [dict(zip(LOG_FIELDS, line.split(" ", len(LOG_FIELDS) - 1))) for line in lines]


def tls_nginx(ca: CertificateAuthority, directives: str = "", identity: Optional[Identity] = None) -> Nginx:
    """Speaks HTTP/2, and answers "ok" to whatever `directives` do not catch."""
    nginx = Nginx(listen="ssl http2")
    bundle = nginx.write_file("server.pem", (identity or ca.issue()).bundle.read_text())
    authority = nginx.write_file("ca.pem", ca.certificate.read_text())
    nginx.directives = (f"ssl_certificate {bundle}; ssl_certificate_key {bundle}; ssl_client_certificate {authority};"
                        f"{directives} location / {{ echo_read_request_body; echo ok; }}")
    return nginx
