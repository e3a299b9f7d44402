"""Random migrations of a polled and a captured table under traffic, while relays run, freeze, die or stay away.

The rule: each committed event arrives with its committed content and in order, or a named part has stopped and says
why. After the repair that it asks for, the rest arrives. The settings are those of test_chaos.py.
"""

import collections
import contextlib
import os
import random
import time

import pytest

from support import Writer, captured, wait_for
from support.capture_migrator import CaptureMigrator
from support.endpoint import Reply
from support.held import HeldEndpoint
from support.poll_migrator import MIGRATIONS, PollMigrator

SECONDS = float(os.environ.get("OUTBOXD_CHAOS_SECONDS", 60)) / 2
SEED = int(os.environ.get("OUTBOXD_CHAOS_SEED", 1))


class Stage:
    def __init__(self, outboxd, db, endpoint, partitioned):
        self.outboxd, self.db, self.endpoint = outboxd, db, endpoint
        self.chance = random.Random(SEED + partitioned)
        self.tally = collections.Counter()
        self.relays = []
        self.polled = PollMigrator(db, outboxd, self.linger, SEED + partitioned)
        self.captured = CaptureMigrator(db, outboxd, self.linger, partitioned, SEED + partitioned)
        self.poll_writer = Writer(db, "polled", self.polled.insert)
        self.capture_writer = Writer(db, "captured", captured.insert)
        outboxd.configure({"outboxd": {"lease": "2s", "shutdown_timeout": "2s"}, "database": {"poll_interval": "20ms"}})
        outboxd.init()
        endpoint.reply = self.reply

    def linger(self):
        time.sleep(self.chance.uniform(0, 0.05))

    def reply(self, _):
        """Slow and unsure enough that every migration finds events in flight, queued and parked."""
        time.sleep(random.uniform(0, 0.03))
        return Reply(500 if random.random() < 0.03 else 200)

    def start_relays(self):
        self.relays = [relay for relay in self.relays if relay.running]
        while len(self.relays) < 2:
            self.relays.append(self.outboxd.start())
            self.relays[-1].wait_for_log("running as")

    def stop_relays(self):
        for relay in self.relays:
            relay.stop()

    @contextlib.contextmanager
    def relays_in_any_state(self):
        state = self.chance.choice(["running", "running", "frozen", "killed", "stopped"])
        self.tally[f"with relays {state}"] += 1
        victim = self.relays[0]
        {"frozen": victim.freeze, "killed": victim.kill, "stopped": self.stop_relays}.get(state, self.linger)()
        yield
        if state == "frozen":
            victim.thaw()

    def arrived(self, topic):
        return [request for request in self.endpoint.confirmed if request.target == f"/{topic}"]

    def polled_payloads(self):
        return [request.body.decode() for request in self.arrived("polled")]

    def wait_for_polled(self, or_stop):
        """Returns whether all that is committed by now has arrived, rather than the outbox having stopped."""
        self.poll_writer.write(key=None)
        committed = self.poll_writer.ledger.committed_ids - self.polled.removed_ids

        def outcome():
            if committed <= {payload.rstrip("+") for payload in self.polled_payloads()}:
                return "arrived"
            said = self.outboxd.run("status", expect=None).stdout if or_stop else ""
            return "Outbox polled has stopped" in said and "may still hold events" in said and "stopped"

        return wait_for(outcome, "the polled events, or word of why not", 60) == "arrived"

    def migrate_polled(self, migration):
        with self.relays_in_any_state():
            migration.run(self.polled)
        self.start_relays()
        if not self.wait_for_polled(or_stop=migration.may_stop):
            self.tally["stops of the polled outbox"] += 1
            self.polled.repair()
            self.wait_for_polled(or_stop=False)

    def migrate_captured(self):
        with self.relays_in_any_state():
            migration = self.captured.migrate()
        fault = self.captured.fault()
        if fault:
            assert migration.may_leave_gap, f"{migration.name}: {fault}"
            assert fault in self.outboxd.run("status", "--check", expect=1).stdout
            self.tally["stops of the capture"] += 1
            self.stop_relays()
            self.captured.repair()
        self.start_relays()
        [marker] = self.capture_writer.write()
        wait_for(lambda: marker in self.endpoint.accepted, f"capture to go on after {migration.name}", 60)


@pytest.mark.timeout(SECONDS + 400)
@pytest.mark.parametrize("partitioned", [False, True], ids=["plain capture", "partitioned capture"])
def test_the_promises_hold_under_random_migrations(bare_outboxd, db, partitioned):
    with HeldEndpoint(bare_outboxd, max_attempts=1000) as endpoint:
        stage = Stage(bare_outboxd, db, endpoint, partitioned)
        stage.start_relays()
        with stage.poll_writer.traffic(threads=2, keys=10, pause=0.04, seed=SEED), \
                stage.capture_writer.traffic(threads=1, keys=10, pause=0.1, seed=SEED):
            end, waiting = time.monotonic() + SECONDS, []
            while time.monotonic() < end:
                waiting = waiting or stage.chance.sample(MIGRATIONS, len(MIGRATIONS))
                stage.migrate_polled(waiting.pop())
                stage.migrate_captured()
        captured.wait_until_captured(db)
        bare_outboxd.wait_for_status(120, pending=0, dead_letters=0, unsettled=0)

        stage.poll_writer.check(stage.polled.judge(stage.polled_payloads()), None, excused=stage.polled.removed_ids)
        stage.capture_writer.check([request.id for request in stage.arrived("captured")], None,
                                   excused=stage.captured.removed_ids)
        print(f"{len(endpoint.confirmed)} deliveries; {dict(stage.tally)}")
