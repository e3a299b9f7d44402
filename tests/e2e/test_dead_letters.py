"""Dead letters: holding a key, listing, replaying and discarding."""

import pytest

from support.scripted import Scripted, script


@pytest.fixture
def destination(outboxd):
    return Scripted(outboxd)


@pytest.fixture
def held_key(outboxd, writer, destination):
    """A dead letter, then the two events that wait behind it. From now on the destination accepts everything."""
    ids = writer.write(key="a", topic="orders", payload="secret-payload", headers=script("rejected"))
    ids += writer.write(2, key="a", topic="orders")
    other = writer.write(key="b")
    outboxd.drain(expect=1)
    assert destination.ids() == other
    destination.answer_all("confirmed")
    return ids


def test_a_dead_letter_is_listed_and_holds_its_key(outboxd, writer, destination, held_key):
    [letter] = outboxd.dead_letters()
    assert letter.items() >= {"id": held_key[0], "topic": "orders", "key": "a", "class": "rejected",
                              "error": "as scripted", "attempts": 1}.items()
    writer.write(key="a")
    log = outboxd.drain(expect=1).stderr
    assert outboxd.status().items() >= {"pending": 0, "held": 3, "unrouted": 0, "dead_letters": 1}.items()
    listing = outboxd.run("dlq", "list").stdout
    assert held_key[0] in listing
    assert "secret-payload" not in listing + log + outboxd.run("status").stdout


@pytest.mark.parametrize("running", [False, True])
def test_replay_keeps_the_order(outboxd, writer, destination, held_key, running):
    if running:
        outboxd.start()
        destination.wait_for(writer.write(key="b"))
    outboxd.run("dlq", "replay", held_key[0])
    later = writer.write(key="a")
    if running:
        destination.wait_for(later)
    else:
        outboxd.drain()
    writer.check(destination.ids())
    assert outboxd.dead_letters() == []


def test_discard_needs_consent_and_releases_the_key(outboxd, writer, destination, held_key):
    assert "--yes" in outboxd.run("dlq", "discard", held_key[0], expect=2).stderr
    outboxd.run("dlq", "discard", "--all", "--dry-run")
    assert len(outboxd.dead_letters()) == 1

    outboxd.run("dlq", "discard", held_key[0], "--yes")

    outboxd.drain()
    assert held_key[0] not in destination.ids()
    writer.check(destination.ids(), excused=held_key[:1])


def test_only_dead_letters_can_be_replayed_or_discarded(outboxd, db, held_key):
    for action in (["replay"], ["discard", "--yes"]):
        assert held_key[1] in outboxd.run("dlq", *action, held_key[1], expect=1).stderr
        outboxd.run("dlq", *action, expect=2)
    assert db.count() == 3 and len(outboxd.dead_letters()) == 1


def test_filters_choose_what_is_replayed(outboxd, writer, destination):
    orders = writer.write(3, key="o", keys=3, topic="orders", headers=script("rejected"))
    mails = writer.write(2, key=None, topic="mail", headers=script("rejected"))
    outboxd.drain(expect=1)
    destination.answer_all("confirmed")
    for nothing in (["--class", "failed"], ["--transport", "main", "--older-than", "1h"], ["--all", "--dry-run"]):
        outboxd.run("dlq", "replay", *nothing)
    assert len(outboxd.dead_letters()) == 5

    outboxd.run("dlq", "replay", "--topic", "mail")
    outboxd.drain(expect=1)

    assert sorted(destination.ids()) == sorted(mails)
    assert {letter["id"] for letter in outboxd.dead_letters()} == set(orders)


def test_on_dead_letter_continue_lets_the_key_go_on(outboxd, writer, destination):
    outboxd.transport(on_dead_letter="continue")
    dead = writer.write(headers=script("rejected"))
    later = writer.write(3)
    outboxd.drain(expect=1)
    assert destination.ids() == later
    assert outboxd.status().items() >= {"pending": 0, "held": 0, "dead_letters": 1}.items()

    destination.answer_all("confirmed")
    outboxd.run("dlq", "replay", "--all")
    outboxd.drain()
    assert destination.ids() == later + dead
