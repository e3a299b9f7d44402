"""Java class paths, fetched by Maven once per user."""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outboxd"


def class_path(profile: str = "broker") -> str:
    """The class path of one of the pom's profiles."""
    jars = CACHE / f"{profile}-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, "--activate-profiles", profile,
                            "dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"],
                           check=True)
            partial.rename(jars)
    return f"{jars}/*"
