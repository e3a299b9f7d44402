"""The checks can fail: each rule that a promise rests on is broken in a copy of the tree, and must be caught."""

import shutil
import subprocess

import pytest

from support.outboxd import ROOT

pytestmark = pytest.mark.soak

SIMULATION = (["./dev", "simulate", "3000"], "VIOLATION")


def end_to_end(file, name):
    return ["./dev", "test", f"tests/e2e/{file}.py", "-k", name], " failed"


MUTATIONS = {
    "the floor passes open writers": (
        "src/core/cursor.c", "MIN(through, cursor->final)", "MIN(through, cursor->last.last_value)", SIMULATION),
    "a run of rows passes a gap": ("src/core/cursor.c", "seq > final && seq - 1 == final", "seq > final", SIMULATION),
    "a sleeper's end does not void the read": (
        "src/core/route_read.c", "if (woken_above < read->floor)", "if (false)", SIMULATION),
    "a relay sends past its lease": (
        "src/core/lease.c", "lease->duration * 4 / 5", "lease->duration * 40", SIMULATION),
    "lanes are given up before their sends are settled": (
        "src/core/lease.c", "if (settled)", "if (settled || true)", SIMULATION),
    "the fence lets anyone through": (
        "src/store/sql/schema/relay.sql", "FOR KEY SHARE;\n    IF NOT FOUND", "FOR KEY SHARE;\n    IF false",
        end_to_end("test_database_faults", "cannot_settle")),
    "a key is not held in memory": (
        "src/core/window.c", "if (key->parking || key->spilled)", "if (key->spilled)", SIMULATION),
    "a key is not held in the database": (
        "src/store/sql/not_parked.sql", "WHERE p.holds AND", "WHERE false AND",
        end_to_end("test_dead_letters", "holds_its_key")),
    "what was read is not made durable": (
        "src/store/sql/schema/v2_relay.sql", "WHEN 'off' THEN set_config", "WHEN 'never' THEN set_config",
        end_to_end("test_relays", "made_durable")),
    "any verdict counts as a confirm": (
        "src/core/route_send.c", "key->head->verdict == OUTBOXD_CONFIRMED", "key->head->verdict != 0", SIMULATION),
    "a changed row is not read again": (
        "src/core/route_settle.c", "if (event->has_changed)", "if (false)", SIMULATION),
    "an event is sent however long it has waited": (
        "src/core/route_recheck.c", "#define STALE_AFTER SECOND", "#define STALE_AFTER (60 * SECOND)", SIMULATION),
    "new content may follow its key's later events": (
        "src/core/route_recheck.c", "event->seq <= safe_through ?", "true || safe_through ?", SIMULATION),
    "a slow confirm shows life as of its end": (
        "src/core/gate.c", "departure.at + gate->clock_offset", "now + gate->clock_offset", SIMULATION),
    "relays compare their own clocks": (
        "src/core/lease.c", "lease->clock_offset = least;", "lease->clock_offset = 0;", SIMULATION),
    "a slow confirm starts the count of rejections again": (
        "src/core/gate.c", "if (departure.number > gate->first_rejection)", "if (true)", SIMULATION),
    "a blanket 4xx rejects every event": (
        "src/core/failure.c", "if (gate_on_rejected(gate, departure))",
        "if (gate_on_rejected(gate, departure) && false)", SIMULATION),
    "a doubt is forgotten": (
        "src/core/failure.c", "fate.kind = FATE_WAIT;", "event->view.may_have_arrived = false;", SIMULATION),
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    copy = tmp_path_factory.mktemp("mutations") / "outboxd"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", "dist", ".git"))
    subprocess.run(SIMULATION[0], cwd=copy, check=True, capture_output=True)
    return copy


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_rule_is_caught(tree, name):
    file, rule, broken_rule, (command, complaint) = MUTATIONS[name]
    source = (tree / file).read_text()
    assert source.count(rule) == 1
    (tree / file).write_text(source.replace(rule, broken_rule))
    try:
        result = subprocess.run(command, cwd=tree, capture_output=True, text=True)
    finally:
        (tree / file).write_text(source)
    assert result.returncode != 0 and complaint in result.stdout, result.stdout + result.stderr
