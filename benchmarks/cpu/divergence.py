"""How far the engine's next-token distributions lie from those of transformers at float32."""

import torch
from torch.nn.functional import kl_div

from benchmarks.cpu.engines import Transformers
from benchmarks.cpu.models import model_folder
from benchmarks.cpu.options import Options
from benchmarks.prose import forced_logits, passages
from benchmarks.report import show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.runner import Runner

PASSAGES, LENGTH = 4, 256


@torch.inference_mode()
def measure(options: Options) -> None:
    texts = passages(options.folder, PASSAGES, LENGTH)
    reference = Transformers(model_folder(options.model, options.store), torch.float32).model
    exact = reference(torch.tensor(texts)).logits.log_softmax(-1)
    settings = Settings(max_model_len=LENGTH, quantization=options.quantization)
    with Runner.start(options.folder, settings) as runner:
        steps = [
            kl_div(logits.log_softmax(-1), exact[:, place], reduction="batchmean", log_target=True)
            for place, (logits, _) in enumerate(forced_logits(runner, texts))
        ]
    name = f"mean KL divergence from float32, over {PASSAGES * len(steps):,} tokens of prose"
    show(name, float(sum(steps) / len(steps)), "nats", at_most=None if options.quantization else 1e-3)
