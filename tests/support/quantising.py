"""Makes the tiny checkpoints in `tests/inference/models/quantised`, each with its format's own library.

Those libraries are too heavy for every test run. To make the checkpoints again, install `autoawq`, `auto-gptq` and
`gptqmodel` in another environment, and run `PYTHONPATH=tests python -m support.quantising` there. The present ones are
from versions 0.2.9, 0.7.1 and 7.7.0.

Each folder also has `expected.safetensors`: a prompt, and transformers' logits for it with the weights that the library
reads back from the checkpoint.
"""

import copy
import json
import sys
import tempfile
from importlib import import_module, util
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from support.checkpoints import Tiny

FOLDER = Path(__file__).parents[1] / "inference/models/quantised"
VOCABULARY = 32
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
TOKENS = torch.randint(VOCABULARY, (16, 64), generator=torch.Generator().manual_seed(0))


def linears(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def packed_one_by_one(tiny, pack):
    """`pack` gives a module's quantised counterpart, and the weight that this stands for."""
    tensors, weights = {name: tensor.half() for name, tensor in tiny.model.state_dict().items()}, {}
    for name, module in linears(tiny.model).items():
        packed, weights[name] = pack(module)
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{part}": tensor for part, tensor in packed.state_dict().items()}
    return tensors, weights


def autoawq(tiny):
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer
    from awq.utils.packing_utils import dequantize_gemm

    def pack(module):
        settings = SimpleNamespace(group_size=32, zero_point=True, w_bit=4)
        module.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, module.weight.data)
        packed = WQLinear_GEMM.from_linear(module, 4, 32, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        return packed, dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 32).T

    return AwqConfig(q_group_size=32).to_transformers_dict(), *packed_one_by_one(tiny, pack)


def autogptq(tiny):
    """As in the checkpoints of 2023, every module has a bias, which is zero."""
    # The package itself no longer imports beside transformers, but these two modules do.
    sys.modules["auto_gptq"] = util.module_from_spec(util.find_spec("auto_gptq"))
    quantizers = import_module("auto_gptq.quantization.quantizer")
    kernels = import_module("auto_gptq.nn_modules.qlinear.qlinear_cuda")

    def pack(module):
        outputs, inputs = module.weight.shape
        quantizer = quantizers.Quantizer()
        quantizer.configure(4, perchannel=True, sym=True)
        quantizer.find_params(module.weight.data, weight=True)
        module.weight.data = quantizer.quantize(module.weight.data)
        packed = kernels.QuantLinear(4, -1, inputs, outputs, bias=True)
        packed.pack(module.half(), quantizer.scale, quantizer.zero)
        return packed, copy.deepcopy(packed).float()(torch.eye(inputs)).T

    scheme = {"quant_method": "gptq", "bits": 4, "group_size": -1, "desc_act": True, "sym": True}
    return scheme, *packed_one_by_one(tiny, pack)


def gptqmodel(**settings):
    """The whole of its algorithm, its saving and its loading."""

    def quantise(tiny):
        from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

        words = Tokenizer(models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0"))
        PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1").save_pretrained(tiny.folder)
        config = QuantizeConfig(group_size=32, offload_to_disk=False, device="cpu", **settings)
        model = GPTQModel.load(str(tiny.folder), config, dtype=torch.float16)
        model.quantize(
            [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in TOKENS], backend=BACKEND.TORCH
        )
        with tempfile.TemporaryDirectory() as saved:
            model.save(saved)
            loaded = GPTQModel.load(saved, backend=BACKEND.TORCH, device="cpu", dtype=torch.float16).model
            weights = {name: module.float().dequantize_weight().T for name, module in linears(loaded).items()}
            scheme = json.loads(Path(saved, "config.json").read_text())["quantization_config"]
            del scheme["meta"]
            return scheme, load_file(Path(saved, "model.safetensors")), weights

    return quantise


MAKERS = {
    "autoawq": autoawq,
    "autogptq-by-channel": autogptq,
    "gptqmodel-act-order": gptqmodel(bits=4, desc_act=True, act_group_aware=False, sym=False),
    "gptqmodel-v2": gptqmodel(bits=4, sym=False, format="gptq_v2"),
    "gptqmodel-8-bits": gptqmodel(bits=8, desc_act=True, act_group_aware=False, sym=True),
}


@torch.no_grad()
def make(name):
    tiny = Tiny(CONFIG)
    # Groups without a negative weight have a zero point of 0, which GPTQ's first version cannot write plainly.
    tiny.model.model.layers[0].mlp.up_proj.weight[::5].abs_()
    tiny.model.half().float().save_pretrained(tiny.folder)
    scheme, tensors, weights = MAKERS[name](tiny)
    for module_name, module in linears(tiny.model).items():
        module.weight.data = weights[module_name].float()
    folder = FOLDER / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"quantization_config": scheme}, indent=2) + "\n")
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    prompt = TOKENS[0, :12].clone()
    save_file({"prompt": prompt, "logits": tiny.model(prompt[None]).logits[0]}, folder / "expected.safetensors")


if __name__ == "__main__":
    for name in sys.argv[1:] or MAKERS:
        make(name)
