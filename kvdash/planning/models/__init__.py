"""One module a feature."""

from kvdash.planning.models.checks import Check as Check
from kvdash.planning.models.checks import StoredWarning as StoredWarning
from kvdash.planning.models.diagnoses import StoredDiagnosis as StoredDiagnosis
