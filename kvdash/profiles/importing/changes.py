"""What an import did to a profile, in words."""

from kvdash.profiles.hardware import HardwareFields
from kvdash_inference.hardware.units import MIB


def describe_change(before: HardwareFields | None, after: HardwareFields) -> str:
    new = _shown(after)
    if before is None:
        return f"Added {after.name}: {', '.join(f'{label} {value}' for label, value in new.items() if value)}."
    old = _shown(before)
    changed = [label for label in new if old[label] != new[label]]
    changes = [f"{label} from {old[label] or 'none'} to {new[label] or 'none'}" for label in changed]
    return f"Changed {after.name}: {', '.join(changes)}."


def _shown(profile: HardwareFields) -> dict[str, str]:
    figures = {
        "bandwidth": profile.bandwidth_gb_s,
        "TFLOPS": profile.tflops,
        "price": profile.price_per_hour,
        "owned": profile.owned,
    }
    return {
        "card": profile.gpu,
        "memory": f"{profile.total_bytes // MIB:,} MiB",
        "capability": profile.capability,
        **{label: "" if figure is None else f"{figure:,.12g}" for label, figure in figures.items()},
    }
