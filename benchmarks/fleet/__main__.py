"""`python -m benchmarks.fleet` runs each part in a process of its own, since each sets Django up differently."""

import subprocess
import sys

for part in ("live", "overview", "gateway", "occupancy", "recovery", "discovery", "headroom"):
    subprocess.run([sys.executable, "-m", f"benchmarks.fleet.{part}"], check=True)
