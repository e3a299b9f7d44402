"""Runs JavaScript with the packages of package.json, which are installed under build/ on first use."""

import fcntl
import json
import subprocess
from pathlib import Path
from typing import Any

from .outboxd import ROOT

_MANIFEST = Path(__file__).with_name("package.json")
_HOME = ROOT / "build/npm"


def _install() -> None:
    _HOME.mkdir(parents=True, exist_ok=True)
    with open(_HOME / "installed", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != _MANIFEST.read_text():
            (_HOME / "package.json").write_text(_MANIFEST.read_text())
            subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=_HOME, check=True)
            stamp.truncate(0)
            stamp.write(_MANIFEST.read_text())


def run_node(function: str, argument: object) -> Any:
    """Calls a JavaScript function, which may be async. Its argument and result travel as JSON."""
    _install()
    script = (f"Promise.resolve(({function})(JSON.parse(require('fs').readFileSync(0, 'utf8'))))"
              ".then(result => console.log(JSON.stringify(result)))")
    output = subprocess.run(["node", "-e", script], input=json.dumps(argument).encode(), cwd=_HOME, check=True,
                            stdout=subprocess.PIPE).stdout
    return json.loads(output)
