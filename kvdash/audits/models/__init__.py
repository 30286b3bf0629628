from kvdash.audits.models.alerts import AlertRule
from kvdash.audits.models.audits import Audit, Pair, Run
from kvdash.audits.models.channels import Channel, Delivery, Incident
from kvdash.audits.models.findings import Finding

__all__ = ["AlertRule", "Audit", "Channel", "Delivery", "Finding", "Incident", "Pair", "Run"]
