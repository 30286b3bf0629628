"""The pages of findings, audits, alert rules and channels."""
