"""What stops SGLang whatever its memory, and what may."""

import pytest

from kvdash_inference.errors import InputError
from tests.support.sglang_commands import DEEPSEEK, QWEN, V4_FLASH, V4_PRO, asked

HYBRID_WITH_MTP = "Qwen/Qwen3.5-27B --speculative-algorithm EAGLE"
NGRAM, CHAIN = "--speculative-algorithm NGRAM", "--speculative-num-steps 3 --speculative-eagle-topk 1"
TREE = "--speculative-num-steps 3 --speculative-eagle-topk 4 --speculative-num-draft-tokens 8"
DRAFTED = f"{QWEN} --speculative-algorithm STANDALONE --speculative-draft-model-path Qwen/Qwen3-0.6B"
NO_BUFFER = "Qwen/Qwen3.5-27B --mamba-radix-cache-strategy no_buffer"


@pytest.mark.parametrize(
    ("line", "gpu", "version", "words"),
    [
        ("google/gemma-2-9b --pp-size 2", "H200", None, "pipeline stages"),
        (f"{DEEPSEEK} --tp 8 --attn-dp-size 3", "H200", None, "does not divide"),
        (f"{QWEN} --speculative-algorithm EAGLE3", "H200", None, "--speculative-draft-model-path"),
        (QWEN, "V100-32GB", None, "capability 7.5"),
        (f"{QWEN} --quantization fp8", "T4", None, "capability 8.0 or more for fp8"),
        ("nvidia/Llama-3.1-70B-Instruct-FP8 --tp 2", "A100-80GB", None, "capability 8.9"),
        ("nvidia/Gemma-4-31B-IT-NVFP4", "H200", "0.5.12", "capability 10.0"),
        ("openai/gpt-oss-20b", "MI300X", None, "only on CDNA 4"),
        (f"{QWEN} --attention-backend trtllm_mha", "A100-80GB", None, "does not run on A100"),
        (f"{QWEN} --attention-backend aiter", "H200", None, "does not run on H200"),
        (f"{QWEN} --attention-backend fa3", "MI300X", None, "does not run on MI300X"),
        ("openai/gpt-oss-20b --attention-backend flashinfer", "H200", None, "does not run this model"),
        (f"{QWEN} --page-size 16 --chunked-prefill-size 1000", "H200", None, "multiple of 16"),
        (f"{V4_PRO} --tp 16", "H200", None, "192 channels of the shared expert"),
        ("Qwen/Qwen3-32B-FP8 --tp 16", "H200", None, "1,600 channels of an MLP"),
        (f"{DEEPSEEK} --tp 32 --moe-dense-tp-size 1", "H200", "0.5.22", "Add --ep-size 32"),
        (HYBRID_WITH_MTP, "H200", "0.5.12", "extra_buffer"),
        (f"{QWEN} --enable-hierarchical-cache --disable-radix-cache", "H200", None, "part of its radix cache"),
        (f"{V4_FLASH} --tp 4 --enable-hierarchical-cache --hicache-size 100", "H200", None, "--hicache-ratio"),
        (f"{QWEN} {NGRAM} --page-size 16", "H200", None, "fa3 cannot verify drafts with 10 branches"),
        (f"openai/gpt-oss-20b {NGRAM}", "B200", None, "max-bfs-breadth 1"),
        (f"{DEEPSEEK} --tp 8 --speculative-algorithm NEXTN {TREE}", "B200", None, "4 branches in pages of 64"),
        (f"{DRAFTED} {TREE} --page-size 16 --attention-backend triton", "H200", "0.5.12", "triton cannot verify"),
        (f"{DRAFTED} --speculative-eagle-topk 1", "H200", None, "only with its --speculative-num-steps"),
        (f"{DRAFTED} --enable-lora", "H200", None, "with LoRA"),
        (f"{HYBRID_WITH_MTP} --enable-lora", "H200", "0.5.18", "with LoRA"),
        (f"{QWEN} --enable-lora --lora-target-modules all q_proj", "H200", None, "not both"),
        (f"{DEEPSEEK} --tp 8 --kv-cache-dtype fp8_e5m2", "B200", None, "trtllm_mla keeps no cache"),
        (NO_BUFFER, "H200", None, "--disable-overlap-schedule"),
        ("LiquidAI/LFM2-1.2B --page-size 16", "H200", None, "--page-size 1, not 16"),
        ("LiquidAI/LFM2-1.2B --attention-backend triton", "H200", None, "does not run this model"),
        (f"{QWEN} --mamba-radix-cache-strategy extra_buffer", "H200", None, "no extra_buffer"),
        ("openai/gpt-oss-20b --swa-full-tokens-ratio 1.5", "H200", None, "at most 1"),
        (f"{QWEN} --dp-size 2 --enable-dp-lm-head", "H200", None, "needs data-parallel attention"),
        (f"{QWEN} --mem-fraction-static 1.5", "H200", None, "^--mem-fraction-static must be above 0"),
        (f"{QWEN} --max-running-requests 0", "H200", None, "^--max-running-requests must be from 1"),
        (f"{QWEN} --tp 3", "H200", None, "^--tp-size 3 does not divide.* with --pp-size"),
    ],
)
def test_what_sglang_rejects_before_it_looks_at_memory_is_bad_input(line, gpu, version, words):
    with pytest.raises(InputError, match=words):
        asked(line, gpu, version)


@pytest.mark.parametrize(
    ("line", "gpu", "version"),
    [
        ("nvidia/Gemma-4-31B-IT-NVFP4", "H200", "0.5.13"),
        ("openai/gpt-oss-20b", "MI355X", None),
        (f"{QWEN} --attention-backend fa3", "80GB", None),
        (f"{HYBRID_WITH_MTP} --mamba-scheduler-strategy extra_buffer", "H200", "0.5.12"),
        (f"{V4_PRO} --tp 16 --moe-a2a-backend deepep", "B200", "1.0.1"),
        (f"{QWEN} {NGRAM}", "B200", None),
        (f"{QWEN} {NGRAM} --page-size 16 --attention-backend flashinfer", "H200", None),
        (f"{QWEN} {NGRAM} --page-size 16 --speculative-ngram-max-bfs-breadth 1", "H200", None),
        (f"{DRAFTED} {TREE}", "B200", None),
        (f"{DRAFTED} {TREE} --page-size 16 --attention-backend triton", "H200", "0.5.13"),
        (f"{HYBRID_WITH_MTP} --enable-lora", "H200", "0.5.19"),
        (f"{NO_BUFFER} --disable-overlap-schedule", "H200", None),
        (f"{NO_BUFFER} --disable-overlap-schedule --page-size 16", "B200", None),
        (f"{DEEPSEEK} --tp 8 --speculative-algorithm NEXTN", "H200", None),
        (f"{V4_FLASH} --tp 4 --speculative-algorithm EAGLE {CHAIN}", "H200", "1.0.1"),
    ],
)
def test_what_it_accepts_is_not_rejected(line, gpu, version):
    assert asked(line, gpu, version).starts


@pytest.mark.parametrize("drafts", [f"NEXTN {CHAIN}", "EAGLE"])
def test_deepseek_v4_drafts_only_by_a_chain_that_is_named_eagle(drafts):
    result = asked(f"{V4_FLASH} --tp 4 --speculative-algorithm {drafts}")
    assert result.verdict == "refused"
    assert f"EAGLE {CHAIN}" in result.objection.message


@pytest.mark.parametrize("version", ["1.0", "1.0.0", "1.0.1"])
def test_flags_that_the_first_major_release_removed_stop_it(version):
    assert "has no --disable-cuda-graph" in asked(f"{QWEN} --disable-cuda-graph", version=version).summary


@pytest.mark.parametrize(
    ("line", "gpu", "words"),
    [
        (f"{V4_FLASH} --tp 8", "A100-80GB", "before Hopper"),
        ("google/gemma-4-26B-A4B --disable-hybrid-swa-memory --context-length 8192", "H200", "other heads"),
    ],
)
def test_what_its_kernels_may_not_run_is_unknown(line, gpu, words):
    result = asked(line, gpu)
    assert result.verdict == "unknown"
    assert words in result.summary
