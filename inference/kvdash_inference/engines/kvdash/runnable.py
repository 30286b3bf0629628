"""What our engine can load, out of all that kvdash can size."""

from kvdash_inference.capacity.layers import Experts
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.kvdash.weight_formats import why_not_loadable

# Each `model_type`'s class in `models.families`, by name, so that a check imports no torch.
RUNNABLE_FAMILIES = {
    "deepseek_v2": "deepseek:DeepseekV2",
    "deepseek_v3": "deepseek:DeepseekV3",
    "gemma2": "gemma:Gemma2",
    "gemma3_text": "gemma:Gemma3",
    "granitemoehybrid": "granite:GraniteHybrid",
    "llama": "llama:Llama",
    "mistral": "llama:Llama",
    "nemotron_h": "nemotron:NemotronH",
    "qwen2": "llama:Llama",
    "qwen3": "llama:Llama",
    "qwen3_moe": "qwen:Qwen3Moe",
    "qwen3_next": "qwen:Qwen3Next",
}
RUNNABLE_ROPES = ("default", "linear", "llama3", "yarn")
_LISTED = ", ".join(sorted(RUNNABLE_FAMILIES))


def why_not_runnable(shape: ModelShape, quantization: str | None = None) -> str | None:
    if shape.family not in RUNNABLE_FAMILIES:
        cause = f"kvdash can size the family {shape.family}, but its engine cannot run it."
        return f"{cause} It runs {_LISTED}."
    if shape.quantization and (obstacle := why_not_loadable(shape.quantization)):
        return obstacle
    if not shape.quantization and quantization not in (None, "int8"):
        return (
            f"kvdash can size quantization {quantization}, but its engine makes only int8 of an "
            "unquantised checkpoint. Name a checkpoint that is already quantised."
        )
    if shape.rope and shape.rope.kind not in RUNNABLE_ROPES:
        return (
            "kvdash can size this model, but its engine cannot run the rope type "
            f"{shape.rope.kind!r:.60}. It runs {', '.join(RUNNABLE_ROPES)}."
        )
    parts = (layer.feed_forward for layer in shape.distinct_layers)
    if any(isinstance(part, Experts) and part.latent_width for part in parts):
        return "kvdash can size this model, but its engine cannot run experts on a latent (moe_latent_size). Use vLLM."
    return None
