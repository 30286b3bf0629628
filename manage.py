#!/usr/bin/env python
"""Django's management commands, for development. Operators use `kvdash`."""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kvdash.settings")
    execute_from_command_line()
