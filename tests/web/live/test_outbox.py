"""A client that reads slowly, or not at all."""

import asyncio

import pytest

from kvdash.live.hub import Hub
from kvdash.live.outbox import MAX_UNSENT_FRAMES, FellBehind, Outbox


def occupancy(name, text):
    return {"type": "occupancy", "name": name, "key": f"occupancy:{name}", "text": text}


def unsent(outbox):
    async def drain():
        outbox.put_latest("end", "end")
        texts = []
        while (text := await outbox.take()) != "end":
            texts.append(text)
        return texts

    return asyncio.run(drain())


def hub_with(*outboxes):
    hub = Hub()
    hub.outboxes.update(outboxes)
    return hub


def test_a_slow_client_skips_occupancy_but_no_warning():
    hub = hub_with(outbox := Outbox())
    for number in range(1, 4):
        hub.deliver(occupancy("a", f"sample {number}"))
        hub.deliver({"type": "warning", "seq": number, "text": f"warning {number}"})

    assert unsent(outbox) == ["warning 1", "warning 2", "warning 3", "sample 3"]


def test_a_frame_that_comes_twice_is_sent_once():
    hub = hub_with(outbox := Outbox())
    for _ in range(2):
        hub.deliver({"type": "warning", "seq": 1, "text": "warning"})

    assert unsent(outbox) == ["warning"]


def test_a_subscription_narrows_occupancy_alone():
    hub = hub_with(narrow := Outbox(frozenset("a")), wide := Outbox())
    for message in (occupancy("a", "a"), occupancy("b", "b"), {"type": "alert", "seq": 1, "text": "alert"}):
        hub.deliver(message)

    assert (unsent(narrow), unsent(wide)) == (["alert", "a"], ["alert", "a", "b"])


def test_a_client_that_stops_reading_is_told_to_come_back_rather_than_fill_memory():
    hub = hub_with(outbox := Outbox())
    for number in range(1, MAX_UNSENT_FRAMES + 2):
        hub.deliver({"type": "check", "seq": number, "text": "check"})

    with pytest.raises(FellBehind):
        unsent(outbox)
