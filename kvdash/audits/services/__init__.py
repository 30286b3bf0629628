"""The one place that changes audits, findings, alert rules and channels."""
