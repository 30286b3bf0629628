"""The findings of 0.1.0 go on under their targets' ids."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from kvdash.audits.models import Finding, Incident
from kvdash.backup import checked_backup
from support.release import FOLDER

COPY = """
INSERT INTO audits_finding (audit_id, source, target_kind, target, target_url, kind, title, severity, message,
    evidence, remedies, opened_at, resolved_at, resolution, acknowledged_by, silenced_until, announced_as)
VALUES (1, '', ?, ?, ?, 'clamped', '', 'warning', '', '{}', '[]', '2027-01-01', ?, '', '', ?, '')
"""


@pytest.mark.django_db(transaction=True)
def test_findings_get_their_ids_and_channels_are_not_told_again(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress((FOLDER / "0.1.0.db.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as database, database:
        rows = [
            ("deployment", "chat", "/deployments/7", "2027-01-02", "2099-01-01"),
            ("deployment", "chat", "/deployments/7", None, "2099-01-01"),
            ("server", "missing", "", None, None),
        ]
        database.executemany(COPY, rows)
    with checked_backup(path) as migrated:
        findings = Finding.objects.using(migrated.alias).order_by("pk")
        assert [(each.target_kind, each.target_id, each.is_silenced) for each in findings] == [
            ("server", 1, False),
            ("pair", 1, False),
            ("deployment", 7, False),
            ("deployment", 1, True),
            ("server", None, False),
        ]
        told = Incident.objects.using(migrated.alias).order_by("finding").values_list("finding", "severity")
        assert list(told) == [(1, "warning"), (2, "critical")]
