"""The fleet at scale, with real processes on loopback. They are started as the tests start them."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
