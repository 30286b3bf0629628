"""Each deployment's running engines, held in memory so that a request costs no query."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import datetime

from django.db import Error as DatabaseError
from django.db.models import Prefetch

from kvdash.fleet.gateway.upstream import Upstream
from kvdash.fleet.models import Deployment, Replica
from kvdash.live.database import query
from kvdash.live.hub import hub

# Changes are announced. This is for those that cannot be: a host that has gone silent, and a restore.
REFRESH_EVERY_S = 5
# A database that is slow or away must not hold up a request whose engines are known.
REFRESH_WAIT_S = 0.5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    name: str
    state: str
    created_at: datetime
    max_model_len: int | None
    shares_prefix_cache: bool
    upstreams: tuple[Upstream, ...]


class Routes:
    def __init__(self) -> None:
        self._by_name: dict[str, Route] = {}
        self._is_outdated = True
        self._refreshing = asyncio.Lock()
        hub.listen("deployment", lambda _: self.invalidate())

    def invalidate(self) -> None:
        self._is_outdated = True

    def known(self, name: str) -> Route | None:
        return self._by_name.get(name)

    async def find(self, name: str) -> Route | None:
        """Bad news is confirmed with the database, since the announcement of a start may still be on its way."""
        if (route := self.known(name)) is None or not route.upstreams:
            self.invalidate()
            await self._refresh()
        elif self._is_outdated:
            await asyncio.wait([asyncio.create_task(self._refresh())], timeout=REFRESH_WAIT_S)
        return self.known(name)

    async def running(self) -> list[Route]:
        self.invalidate()
        await self._refresh()
        return [route for route in self._by_name.values() if route.upstreams]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_EVERY_S)
            if self._by_name:
                self.invalidate()
                await self._refresh()

    async def _refresh(self) -> None:
        """While the database is away the table stays as it was, and engines go on serving."""
        async with self._refreshing:
            if not self._is_outdated:
                return
            self._is_outdated = False
            try:
                deployments = await query(_served_deployments)
            except DatabaseError as error:
                logger.warning("The gateway cannot read its routes: %s", error)
                return
            self._by_name = {deployment.name: self._route(deployment) for deployment in deployments}

    def _route(self, deployment: Deployment) -> Route:
        # An upstream counts the requests in flight, so one that is still there is kept.
        earlier = self.known(deployment.name)
        kept = {upstream.api_key: upstream for upstream in earlier.upstreams} if earlier else {}
        upstreams = []
        for replica in deployment.replicas.all():
            upstream = kept.get(replica.api_key) or Upstream(replica.pk, replica.url, replica.api_key)
            upstream.is_stale = replica.is_stale
            upstreams.append(upstream)
        return Route(
            name=deployment.name,
            state=deployment.state,
            created_at=deployment.created_at,
            max_model_len=deployment.max_model_len,
            shares_prefix_cache=deployment.share_prefix_cache,
            upstreams=tuple(upstreams),
        )


def _served_deployments() -> list[Deployment]:
    replicas = Replica.objects.filter(wanted=True, state=Replica.State.RUNNING).with_host()
    deployments = Deployment.objects.filter(wanted=True, is_verification=False).defer("shape", "config")
    return list(deployments.order_by("name").prefetch_related(Prefetch("replicas", replicas)))
