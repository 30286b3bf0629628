"""How far the engine's next-token distributions lie from those of transformers at float32."""

import torch

from benchmarks.cpu.contenders import Transformers
from benchmarks.cpu.rig import Rig
from benchmarks.prose import forced_logits, passages
from benchmarks.report import show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.runner import Runner

PASSAGES, LENGTH = 4, 256


@torch.inference_mode()
def measure(rig: Rig) -> None:
    texts = passages(rig.folder, PASSAGES, LENGTH)
    exact = Transformers(rig.folder, torch.float32).model(torch.tensor(texts)).logits.log_softmax(-1)
    with Runner.start(rig.folder, Settings(max_model_len=LENGTH, quantization=rig.quantization)) as runner:
        steps = [
            torch.nn.functional.kl_div(logits.log_softmax(-1), exact[:, place], reduction="batchmean", log_target=True)
            for place, (logits, _) in enumerate(forced_logits(runner, texts))
        ]
    name = f"mean KL divergence from float32, over {PASSAGES * len(steps):,} tokens of prose"
    show(name, float(torch.stack(steps).mean()), "nats", at_most=None if rig.quantization else 0.001)
