"""The families that the engine runs, by the `model_type` of their text config."""

from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.families.deepseek import DeepseekV2, DeepseekV3
from kvdash_inference.models.families.gemma import Gemma2, Gemma3
from kvdash_inference.models.families.granite import GraniteHybrid
from kvdash_inference.models.families.nemotron import NemotronH
from kvdash_inference.models.families.qwen import Qwen3Moe, Qwen3Next

FAMILIES: dict[str, type[Decoder]] = {
    # These four differ only in what their shapes say: biases, windows, and norms on queries and keys.
    "llama": Decoder,
    "mistral": Decoder,
    "qwen2": Decoder,
    "qwen3": Decoder,
    "qwen3_moe": Qwen3Moe,
    "qwen3_next": Qwen3Next,
    "gemma2": Gemma2,
    "gemma3_text": Gemma3,
    "deepseek_v2": DeepseekV2,
    "deepseek_v3": DeepseekV3,
    "nemotron_h": NemotronH,
    "granitemoehybrid": GraniteHybrid,
}
