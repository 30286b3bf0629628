"""Random checkpoints that transformers saves, with transformers' own model as the oracle."""

import copy
import json
import tempfile
from functools import cache
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from support.architectures import FAMILIES


class Tiny:
    """`folder` lasts as long as this object, and holds `config` as it was given."""

    def __init__(self, config, auto_class=AutoModelForCausalLM, **saving):
        self.config = config
        self.model = auto_class.from_config(
            AutoConfig.for_model(**copy.deepcopy(config)),
            attn_implementation="eager",
            experts_implementation="eager",
            dtype=torch.float32,
        ).eval()
        _randomise(self.model)
        self._directory = tempfile.TemporaryDirectory(prefix="tiny-")
        self.folder = Path(self._directory.name)
        self.model.save_pretrained(self.folder, **saving)
        (self.folder / "config.json").write_text(json.dumps(config))

    def logits(self, prompt, output):
        """The logits from which each token of `output` would have been chosen."""
        with torch.inference_mode():
            logits = self.model(torch.tensor([[*prompt, *output[:-1]]]), use_cache=False).logits
        return logits[0, len(prompt) - 1 :]

    def choices(self, prompt, output):
        """The likeliest token at each place of `output`. They equal `output` exactly when it is the greedy one."""
        return self.logits(prompt, output).argmax(-1).tolist()


@cache
def tiny(family):
    return Tiny(FAMILIES[family])


def random_prompts(*lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(3, 250, (length,), generator=generator).tolist() for length in lengths]


@torch.no_grad()
def _randomise(model):
    """transformers starts biases at zero, norms at one and matrices tiny, which would hide most mistakes."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if tensor.ndim > 1:
            tensor.copy_(noise * tensor.shape[-1] ** -0.5)
        elif name.endswith("A_log"):
            tensor.copy_(noise - 3)  # a slow decay, so that a lost state still shows many tokens later
        else:
            tensor.copy_(0.2 * noise + name.endswith("weight"))
