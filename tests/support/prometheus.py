"""A real Prometheus that scrapes one relay, and plain requests to a relay's listener."""

import json
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from .process import HOST, Server, free_port

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(port: int, path: str) -> tuple[int, str]:
    try:
        with _opener.open(f"http://{HOST}:{port}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(port: int) -> dict[str, float]:
    """The samples, by their name and labels as they are written."""
    samples = (line.rpartition(" ") for line in get(port, "/metrics")[1].splitlines() if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


class Prometheus(Server):
    def __init__(self, target_port: int) -> None:
        super().__init__()
        self.port = free_port()
        job = {"job_name": "outboxd", "scrape_interval": "500ms",
               "static_configs": [{"targets": [f"{HOST}:{target_port}"]}]}
        self._config = self.write_file("prometheus.yml", json.dumps({"scrape_configs": [job]}))

    def start(self) -> None:
        self.spawn(["prometheus", f"--config.file={self._config}", f"--storage.tsdb.path={self.directory}/data",
                    f"--web.listen-address={HOST}:{self.port}"]).wait_for_log("ready to receive web requests", 60)

    def query(self, expression: str) -> Any:
        status, body = get(self.port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert status == 200, body
        return json.loads(body)["data"]["result"]
