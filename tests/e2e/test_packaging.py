"""Installs outboxd in each way that users do, and delivers an event with it. These tests need root."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support import ROOT, Outboxd, read_json_lines, wait_for
from support.debian import DebianRoot, run

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

CLIENT_LIBRARIES = {"kafka": "librdkafka", "amqp": "librabbitmq", "http": "libcurl"}
QUICK_BUILD = ["CFLAGS=-O0", "CC=ccache gcc"]
JOBS = f"--jobs={os.cpu_count()}"


@pytest.fixture(scope="module")
def packages():
    run(ROOT / "dev", "package")
    return {path.name.split("_")[0]: path for path in (ROOT / "dist").glob("*.deb")}


@pytest.fixture(scope="module")
def tarball(packages):
    [path] = (ROOT / "dist").glob("*.tar.gz")
    return path


def unpack(tarball, directory):
    run("tar", "--extract", "--file", tarball, "--directory", directory)
    return directory / tarball.name.removesuffix(".tar.gz")


def assert_delivers(program, db, writer, tmp_path, output_root=Path("/")):
    """`program` starts the command line. It sees `tmp_path` below `output_root`."""
    directory = output_root / tmp_path.relative_to("/")
    directory.mkdir(parents=True, exist_ok=True)
    Outboxd(directory, db.url).transport(plugin="file", path=tmp_path / "events")
    run(*program, "-c", tmp_path / "outboxd.ini", "init")
    writer.write(3)
    run(*program, "-c", tmp_path / "outboxd.ini", "run", "--drain")
    writer.check([event["id"] for event in read_json_lines(directory / "events")])


def test_five_packages_pass_lintian(packages):
    assert packages.keys() == {"outboxd", "outboxd-dev", *(f"outboxd-{plugin}" for plugin in CLIENT_LIBRARIES)}
    for name, path in packages.items():
        depends = run("dpkg-deb", "--field", path, "Depends")
        for plugin, library in CLIENT_LIBRARIES.items():
            assert (library in depends) == (name == f"outboxd-{plugin}"), depends
    run("lintian", "--allow-root", "--fail-on=error", *packages.values())


def next_version(package, directory):
    """The same package, with a higher version."""
    tree = directory / package.stem
    run("dpkg-deb", "--raw-extract", package, tree)
    version = run("dpkg-deb", "--field", package, "Version").strip()
    control = tree / "DEBIAN/control"
    control.write_text(control.read_text().replace(version, f"{version}+1"))
    run("dpkg-deb", "--build", tree, directory / package.name)
    return directory / package.name


def test_the_life_of_the_packages_under_systemd(packages, db, writer, tmp_path):
    with DebianRoot("bookworm", "systemd", "dbus", "sudo") as root:
        root.install(*packages.values())
        root.boot()
        assert root.shell("systemctl is-active outboxd; systemctl is-enabled outboxd; true").split() == \
            ["inactive", "disabled"]
        assert root.shell("systemd-analyze verify --man=no outboxd.service") == ""
        assert root.shell("stat -c '%U:%G %a' /etc/outboxd/outboxd.ini") == "root:outboxd 640\n"

        ini = root.path("/etc/outboxd/outboxd.ini")
        settings = f"[database]\nurl = {db.url}\n[transport log]\nplugin = file\npath = /var/lib/outboxd/${{NAME}}\n"
        good = ini.read_text() + settings
        ini.write_text(good)
        environment = root.path("/etc/outboxd/environment")
        assert root.shell("stat -c '%U:%G %a' /etc/outboxd/environment") == "root:outboxd 640\n"
        environment.write_text("NAME=first\n")
        root.path("/etc/outboxd/conf.d/rabbit.password").write_text("secret")
        root.shell("sudo -u outboxd outboxd init && sudo -u outboxd outboxd check && systemctl enable --now outboxd")

        def assert_delivers_to(name):
            events = root.path(f"/var/lib/outboxd/{name}")
            wait_for(lambda: writer.write()[0] and read_json_lines(events), f"an event in {name}")
            assert root.shell(f"stat -c %U /var/lib/outboxd/{name}") == "outboxd\n"

        def main_pid():
            return root.shell("systemctl is-active outboxd && systemctl show --property=MainPID outboxd")

        assert_delivers_to("first")
        before = main_pid()
        environment.write_text("NAME=second\n")
        ini.write_text(good + "misspelt = 1\n")
        root.shell("! systemctl reload outboxd")
        ini.write_text(good)
        root.shell("systemctl reload outboxd")
        assert_delivers_to("second")
        assert main_pid() == before

        root.install(*(next_version(package, tmp_path) for package in packages.values()))
        assert ini.read_text() == good
        assert main_pid() != before

        root.shell("apt-get --yes remove outboxd && ! systemctl is-active outboxd && ! command -v outboxd")
        assert ini.read_text() == good
        root.shell("apt-get --yes purge outboxd")
        left = root.shell("find / -xdev -name '*outboxd*' -not -path '/var/tmp/*' -not -path '/var/lib/systemd/*'")
        assert left == "/var/lib/outboxd\n"


def test_the_readme_word_for_word(packages):
    first_event = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    with DebianRoot("bookworm", "systemd", "dbus", "sudo") as root:
        # The root shares the host's network, so its server gets only its own socket.
        root.shell("apt-get --yes install postgresql")
        root.shell("pg_conftool set listen_addresses '' && pg_conftool set port 5432")
        shutil.copytree(ROOT / "dist", root.path("/dist"))
        root.boot()
        output = root.shell(f"set -e; cd /\n{first_event}")
    [event] = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert (event["topic"], event["key"], event["payload"]) == ("orders.confirmed", "ord_782", '{"total": 1250}')


def test_distcheck(tarball, tmp_path):
    source = unpack(tarball, tmp_path)
    run("./configure", *QUICK_BUILD, cwd=source)
    run("make", JOBS, "distcheck", "DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0 'CC=ccache gcc'", cwd=source)


@pytest.mark.parametrize("origin", ["tarball", "clone"])
def test_an_install_from_source_stands_alone(request, origin, db, writer, tmp_path):
    if origin == "tarball":
        source = unpack(request.getfixturevalue("tarball"), tmp_path)
    else:
        source = tmp_path / "clone"
        run("git", "clone", ROOT.as_uri(), source)
        run("autoreconf", "-fi", cwd=source)
    run("./configure", f"--prefix={tmp_path}/prefix", *QUICK_BUILD, cwd=source)
    run("make", JOBS, "install", cwd=source)
    shutil.rmtree(source)
    assert_delivers([tmp_path / "prefix/bin/outboxd"], db, writer, tmp_path)


def test_configure_leaves_out_a_plugin_without_its_library(tarball, tmp_path):
    modules = tmp_path / "modules"
    modules.mkdir()
    for directory in reversed(run("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":")):
        for module in Path(directory).glob("*.pc"):
            if not module.name.startswith("rdkafka"):
                shutil.copy(module, modules)
    source = unpack(tarball, tmp_path)
    assert re.search(r"kafka: +no .*rdkafka", run("./configure", f"PKG_CONFIG_LIBDIR={modules}", cwd=source))
    plan = run("make", "--dry-run", "install", cwd=source)
    assert "amqp.la" in plan and "kafka.la" not in plan


def test_rpmbuild_makes_the_same_split(tarball, tmp_path):
    run("rpmbuild", "-tb", "--nodeps", f"--define=_topdir {tmp_path}", "--define=optflags -O0", tarball)
    names = run("rpm", "--query", "--package", "--queryformat=%{NAME}\n", *tmp_path.glob("RPMS/*/*.rpm"))
    assert set(names.split()) == {"outboxd", "outboxd-devel", *(f"outboxd-{plugin}" for plugin in CLIENT_LIBRARIES)}


def test_debian_13_builds_it_without_warnings(tarball, db, writer, tmp_path):
    with DebianRoot("trixie") as root:
        source = unpack(tarball, root.path("/opt")).name
        root.shell(f"cd /opt/{source} && cp -r packaging/debian . && apt-get --yes build-dep . && "
                   "DEB_CFLAGS_APPEND=-Werror DEB_BUILD_OPTIONS=noautodbgsym dpkg-buildpackage -b --no-sign && "
                   "apt-get --yes install ../*.deb")
        assert_delivers(["chroot", root.path("/"), "outboxd"], db, writer, tmp_path, root.path("/"))
