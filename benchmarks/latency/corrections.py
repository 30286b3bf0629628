"""How much one measured run of a server improves the prediction of its other runs."""

from collections import defaultdict
from collections.abc import Mapping

from benchmarks.latency.measured import MeasuredRun
from kvdash_inference.speed.calibration import Observation, calibrate, corrected
from kvdash_inference.speed.server import Server

_SETUP = "source", "engine", "version", "model", "gpu", "gpus"


def corrected_by_one_run(servers: Mapping[MeasuredRun, Server]) -> dict[MeasuredRun, Server]:
    """Of each set-up, the run of high trust with the middle TPOT is the measurement. The others are returned."""
    setups = defaultdict(list)
    for run, server in servers.items():
        if run.trust == "high":
            steps = server.parallelism, server.sized.settings["kv_cache_dtype"]
            setups[*(run.row[name] for name in _SETUP), *steps].append(run)
    others = {}
    for runs in setups.values():
        runs.sort(key=lambda run: float(run.row["tpot_ms"]))
        known = runs.pop(len(runs) // 2)
        observed = Observation(known.load, float(known.row["ttft_ms"]), float(known.row["tpot_ms"]))
        calibration = calibrate(servers[known], observed)
        others |= {run: corrected(servers[run], [calibration], run.load) for run in runs}
    return others
