import asyncio

from kvdash.fleet.gateway import routes
from support.fleet import add_host, deploy, start


def test_a_database_that_hangs_does_not_hold_up_requests_to_a_known_engine(db, monkeypatch):
    add_host("a", "L40S")
    start(deploy())
    answers = [routes._served_deployments()]

    async def answer_once(_):
        return answers.pop() if answers else await asyncio.Future()

    async def ask_twice():
        table = routes.Routes()
        first = await table.find("qwen")
        table.invalidate()
        async with asyncio.timeout(60):
            return first, await table.find("qwen")

    monkeypatch.setattr(routes, "query", answer_once)
    monkeypatch.setattr(routes, "REFRESH_WAIT_S", 0.01)
    first, second = asyncio.run(ask_twice())

    assert [upstream.url for upstream in first.upstreams] == ["http://127.0.0.1:1"]
    assert second is first
