from kvdash.fleet.models.deployments import Deployment
from kvdash.fleet.models.events import Event
from kvdash.fleet.models.hosts import Host
from kvdash.fleet.models.replicas import Replica
from kvdash.fleet.models.verifications import Verification

__all__ = ["Deployment", "Event", "Host", "Replica", "Verification"]
