"""A backup is always a SQLite database, whatever it came from, so that it can be migrated."""

from kvdash.backup.checking import checked_backup
from kvdash.backup.restoring import restore
from kvdash.backup.writing import write_backup

__all__ = ["checked_backup", "restore", "write_backup"]
