"""Where weights come from: a folder of safetensors, or a seeded generator.

Tensors are asked for without the wrapper's prefix, as `layers.0.mlp.up_proj.weight`, because
checkpoints of one architecture differ in it: `model.`, `backbone.`, `language_model.model.`.
"""

import math
import re
import zlib
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kvdash_inference.capacity.headers import INDEX, SINGLE_FILE, read_header, read_index
from kvdash_inference.capacity.modules import as_module_tensor
from kvdash_inference.errors import InputError

_WRAPPER = re.compile(r"^((model|language_model|backbone)\.)*")
_LFS_POINTER = b"version https://git-lfs"
# Activations are never quantised and the cache is not scaled, so their scales are of no use.
_NEVER_READ = re.compile(
    r"(rotary_emb\.inv_freq|\.weight_shape|\.(input|output|activation|q|k|v|kv|prob)_(scale|scale_ub|zero_point))$"
)
FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Checkpoint(Protocol):
    def has(self, name: str) -> bool:
        """For tensors that a checkpoint may store in more than one way."""

    def read(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """The whole tensor, on the host. It may be a view of a file, read only where used."""

    def require_all_read(self, prefix: str) -> None:
        """Refuse unread tensors under `prefix`: the config then describes another model."""

    def largest_cache_scale(self) -> float:
        """Of those that calibration chose for an fp8 cache."""


class SafetensorsCheckpoint:
    def __init__(self, folder: Path) -> None:
        files = [_open(path) for path in _shard_paths(folder)]
        self._stored = {
            as_module_tensor(_WRAPPER.sub("", name)): (name, file) for file in files for name in file.offset_keys()
        }
        self._unread = {name for name in self._stored if not _NEVER_READ.search(name)}

    def has(self, name: str) -> bool:
        return name in self._stored

    def read(self, name: str, shape: tuple[int, ...]) -> Tensor:
        return self.read_as(name, FLOATS, shape)

    def read_as(self, name: str, dtypes: tuple[torch.dtype, ...], *shapes: tuple[int, ...]) -> Tensor:
        """As `read`, for a tensor of one of these types and one of these shapes."""
        if name not in self._stored:
            raise mismatch(f"The checkpoint has no tensor {self.stored_name(name)}, which its config calls for.")
        stored_name, file = self._stored[name]
        tensor = file.get_tensor(stored_name)
        if tensor.dtype not in dtypes:
            raise mismatch(f"The tensor {stored_name} is stored as {tensor.dtype}, which its config does not explain.")
        if tensor.shape not in shapes:
            found, wanted = list(tensor.shape), list(shapes[-1])
            raise mismatch(f"The tensor {stored_name} is {found}, but the config makes it {wanted}.")
        self._unread.discard(name)
        return tensor

    def peek(self, name: str) -> Tensor:
        """A tensor that it has, as it is."""
        stored_name, file = self._stored[name]
        return file.get_tensor(stored_name)

    def require_all_read(self, prefix: str) -> None:
        names = (name for name in self._unread if name.startswith(prefix))
        # AutoGPTQ saved a bias of zeros for each matrix that has none.
        if unread := [self._stored[name][0] for name in names if not self._is_empty_bias(name)]:
            raise mismatch(f"The checkpoint has a tensor {min(unread)}, for which its config has no place.")

    def largest_cache_scale(self) -> float:
        names = (name for name in self._stored if name.endswith((".k_scale", ".v_scale", ".kv_scale")))
        return max((float(self.peek(name).max()) for name in names), default=1.0)

    def _is_empty_bias(self, name: str) -> bool:
        return name.endswith(".bias") and self.has(name.removesuffix("bias") + "qweight") and not self.peek(name).any()

    def stored_name(self, name: str) -> str:
        """What this checkpoint would call a tensor."""
        layers = (stored.removesuffix(bare) for bare, (stored, _) in self._stored.items() if bare.startswith("layers."))
        return name if name.startswith("lm_head") else next(layers, "") + name


class RandomCheckpoint:
    """Any tensor, the same in every process, and of a size that keeps activations finite."""

    def __init__(self) -> None:
        # Drawing billions of numbers would take minutes, so a prime count of them is repeated.
        self._noise = torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))

    def has(self, name: str) -> bool:
        return False

    def read(self, name: str, shape: tuple[int, ...]) -> Tensor:
        size, start = math.prod(shape), zlib.crc32(name.encode()) % len(self._noise)
        noise = torch.cat([self._noise[start : start + size], self._noise[: min(start, size)]])[:size]
        noise = noise * shape[-1] ** -0.5 if len(shape) > 1 else 0.1 * noise + name.endswith("weight")
        return noise.bfloat16().repeat(math.ceil(size / len(noise)))[:size].view(shape)

    def require_all_read(self, prefix: str) -> None:
        """It holds nothing but what is asked for."""

    def largest_cache_scale(self) -> float:
        return 1.0


def _shard_paths(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).is_file():
        return [folder / SINGLE_FILE]
    if not (folder / INDEX).is_file():
        raise InputError(
            f"{folder} has neither {SINGLE_FILE} nor {INDEX}. Only safetensors are loaded, because other formats "
            "can run code; transformers' save_pretrained converts them.",
            field="model",
        )
    try:
        a_tensor_of = read_index(folder / INDEX)
    except ValueError:
        raise _damaged(f"{INDEX} has no readable weight_map.") from None
    present = {path.name for path in folder.glob("*.safetensors") if path.is_file()}
    for file, name in a_tensor_of.items():
        if file not in present:
            raise _damaged(f"The tensor {name} should be in {file}, which is not in the model's folder.")
    return [folder / file for file in sorted(a_tensor_of)]


def _open(path: Path) -> safe_open:
    try:
        return safe_open(path, "pt")
    except (SafetensorError, OSError) as error:
        raise _explain(path) or _damaged(f"{path.name} cannot be read as safetensors: {error}.") from None


def _explain(path: Path) -> InputError | None:
    """The library refuses a file without saying what is missing."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(_LFS_POINTER):
                return InputError(f"{path.name} is only a pointer. Fetch the weights: git lfs pull.", field="model")
        size_bytes = path.stat().st_size
        _, cut = min((entry.end_bytes, entry.name) for entry in read_header(path) if entry.end_bytes > size_bytes)
    except (OSError, ValueError):
        return None
    return _damaged(f"{path.name} is cut short: its {size_bytes:,} bytes end in the tensor {cut}.")


def mismatch(what: str) -> InputError:
    return InputError(f"{what} Use the config.json that was saved with these weights.", field="model")


def _damaged(what: str) -> InputError:
    return InputError(f"{what} Download or copy the model again.", field="model")
