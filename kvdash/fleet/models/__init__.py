from kvdash.fleet.models.deployments import Deployment
from kvdash.fleet.models.events import Event
from kvdash.fleet.models.hosts import Host
from kvdash.fleet.models.replicas import Replica
from kvdash.fleet.models.samples import Sample, Series
from kvdash.fleet.models.verifications import Verification
from kvdash.fleet.models.watched import WatchedServer

__all__ = ["Deployment", "Event", "Host", "Replica", "Sample", "Series", "Verification", "WatchedServer"]
