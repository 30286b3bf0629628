import csv

import pytest

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.source import read_path
from kvdash_inference.capacity.weights import rotary_bytes, stage_weights
from kvdash_inference.errors import InputError
from support.shapes import shape_of

# One layer with square matrices: four of attention and three of the MLP.
SMALL = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1024,
}
MATRIX = 256 * 256
NORM_BYTES = 2 * 256 * 2


def total_bytes(shape, tp=1, quantization=None):
    return stage_weights(shape, Parallelism(tp), "bfloat16", quantization)[0].total_bytes


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "ignore": ["lm_head"], "config_groups": {"g": {"weights": weights}}}


def test_weights_on_each_rank_are_exact_for_every_reference_model(shared_data):
    rows = list(csv.DictReader((shared_data / "models/parameters.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 40
    for row in rows:
        shape = read_path(shared_data / "models" / row["model"]).shape
        # The reference leaves out the bias of Phi-2's output layer, which transformers and the checkpoint have.
        bias_bytes = 2 * shape.vocab_size * shape.head_bias
        for tp in (size for size in (1, 2) if row[f"bytes_tp{size}"]):
            assert total_bytes(shape, tp) == int(row[f"bytes_tp{tp}"]) + bias_bytes // tp, row["model"]


def test_llama_8b_has_its_published_size():
    assert total_bytes(shape_of("Llama-3.1-8B")) == 2 * 8_030_261_248


def test_a_tied_output_layer_is_a_second_copy_on_the_last_stage():
    shape = shape_of(SMALL | {"tie_word_embeddings": True})
    stages = stage_weights(shape, Parallelism(pipeline=2), "bfloat16")
    assert sum(stage.total_bytes for stage in stages) == total_bytes(shape) + 1024 * 256 * 2


@pytest.mark.parametrize(
    ("scheme", "matrix_bytes"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, MATRIX + 4 * 4),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, MATRIX // 2 + 512 * 2 + 512 // 2),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, MATRIX + 256 * 3 + 256 * 4 * 4 / 7),
        (compressed(num_bits=8, type="int", strategy="channel"), MATRIX + 256 * 2),
        (compressed(num_bits=4, type="int", strategy="group", group_size=32), MATRIX // 2 + MATRIX // 32 * 2),
        (compressed(num_bits=4, type="float", strategy="tensor_group", group_size=16), MATRIX // 2 + MATRIX // 16),
        ({"quant_method": "mxfp4"}, MATRIX // 2 + MATRIX // 32),
        ({"quantization": {"quant_algo": "NVFP4"}}, MATRIX // 2 + MATRIX // 16),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, MATRIX // 2 + MATRIX // 64 * 4),
    ],
)
def test_a_quantised_matrix_is_its_bits_and_its_scales(scheme, matrix_bytes):
    [stage] = stage_weights(shape_of(SMALL | {"quantization_config": scheme}), Parallelism(), "bfloat16")
    assert stage.layer_bytes[0] == round(7 * matrix_bytes) + NORM_BYTES
    assert stage.other_bytes == 2 * (2 * 1024 * 256 + 256)


@pytest.mark.parametrize(
    ("ignored", "plain_matrices"),
    [
        (["re:.*self_attn.*"], [4, 4]),
        (["model.layers.*.mlp"], [3, 3]),
        (["model.layers.1.mlp.down_proj", "model.layers.1.mlp.up_proj"], [0, 3]),
        (["model.layers.0"], [7, 0]),
        (["re:.*mlp.gate$", "visual.blocks.0.mlp", "re:(a+)+$"], [0, 0]),
    ],
)
def test_modules_that_a_checkpoint_leaves_alone_stay_at_16_bits(ignored, plain_matrices):
    scheme = compressed(num_bits=8, strategy="channel") | {"ignore": ignored}
    [stage] = stage_weights(shape_of(SMALL | {"quantization_config": scheme}), Parallelism(), "bfloat16")
    assert list(stage.layer_bytes) == [n * 2 * MATRIX + (7 - n) * (MATRIX + 512) + NORM_BYTES for n in plain_matrices]


def test_int8_at_load_is_a_byte_a_weight_and_a_scale_a_row():
    rows = 2 * 7 * 256 + 2 * 1024
    assert total_bytes(shape_of(SMALL), quantization="int8") == rows * (256 + 4) + 2 * NORM_BYTES + 512


def test_a_quantised_checkpoint_is_sized_as_it_is_whatever_kernel_is_named():
    shape = shape_of("Qwen3-8B-AWQ")
    assert total_bytes(shape, quantization="awq_marlin") == total_bytes(shape)


def test_an_unknown_quantisation_is_refused_by_name():
    with pytest.raises(InputError, match="'aqlm' is not known"):
        shape_of(SMALL | {"quantization_config": {"quant_method": "aqlm"}})
    with pytest.raises(InputError, match="'gguf' cannot be sized"):
        total_bytes(shape_of(SMALL), quantization="gguf")


def test_rotary_tables_follow_the_scaling():
    assert rotary_bytes(shape_of("gemma-3-4b"), "bfloat16") == (8 + 1) * 131072 * 256 * 2
    assert rotary_bytes(shape_of("DeepSeek-V2-Lite"), "bfloat16") == 40 * 4096 * 64 * 2
    assert rotary_bytes(shape_of("gpt2"), "bfloat16") == 0


def test_a_checkpoint_of_mixed_precision_is_sized_role_by_role():
    modules = {f"model.layers.{n}.self_attn.o_proj": {"quant_algo": "FP8"} for n in range(2)}
    modules |= {f"model.layers.{n}.mlp.down_proj": {"quant_algo": "NVFP4"} for n in range(2)}
    scheme = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": modules}
    saved_bytes = total_bytes(shape_of(SMALL)) - total_bytes(shape_of(SMALL | {"quantization_config": scheme}))
    assert saved_bytes == 2 * MATRIX * (4 * (2 - 1) + 3 * (2 - 4.5 / 8))


def test_gptqs_negative_patterns_are_left_unquantised():
    def size(**scheme):
        return total_bytes(shape_of(SMALL | {"quantization_config": {"quant_method": "gptq", **scheme}}))

    assert size(dynamic={"-:.*attn.*": {}}) == size(modules_to_not_convert=["self_attn"]) > size()
