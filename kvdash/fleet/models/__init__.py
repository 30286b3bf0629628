from kvdash.fleet.models.deployments import Deployment
from kvdash.fleet.models.events import Event
from kvdash.fleet.models.hosts import Host
from kvdash.fleet.models.replicas import Replica
from kvdash.fleet.models.rollouts import ServerRollout
from kvdash.fleet.models.samples import Sample, Series
from kvdash.fleet.models.sources import DiscoverySource
from kvdash.fleet.models.verifications import Verification
from kvdash.fleet.models.watched import WatchedServer

__all__ = [
    "Deployment",
    "DiscoverySource",
    "Event",
    "Host",
    "Replica",
    "Sample",
    "Series",
    "ServerRollout",
    "Verification",
    "WatchedServer",
]
