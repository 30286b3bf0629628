"""One module a feature."""

from kvdash.planning.models.checks import Check as Check
from kvdash.planning.models.checks import StoredWarning as StoredWarning
from kvdash.planning.models.diagnoses import StoredDiagnosis as StoredDiagnosis
from kvdash.planning.models.manifests import ManifestServer as ManifestServer
from kvdash.planning.models.manifests import StoredManifest as StoredManifest
from kvdash.planning.models.replays import Replay as Replay
from kvdash.planning.models.replays import StoredTrace as StoredTrace
