"""Conversations of four times the pool: the host tier against vLLM with its own offload on."""

from benchmarks.conversations import Conversations
from benchmarks.gpu import peer
from benchmarks.gpu.device import DTYPE, IS_TOY
from benchmarks.gpu.workload import CONFIG
from kvdash_inference.hardware.units import GIB

CHATS = Conversations(1, 32, turn_tokens=1) if IS_TOY else Conversations(8, 8192)
_HEAD_DIM = CONFIG["hidden_size"] // CONFIG["num_attention_heads"]
_TOKEN_BYTES = 2 * CONFIG["num_hidden_layers"] * CONFIG["num_key_value_heads"] * _HEAD_DIM * DTYPE.itemsize
_NULL_BLOCK_TOKENS = 16
SETTINGS = {
    "max_model_len": CHATS.length,
    "kv_cache_memory_bytes": (CHATS.at_once * CHATS.length + _NULL_BLOCK_TOKENS) * _TOKEN_BYTES,
    # vLLM's tier also keeps what the device has, so this holds every conversation and some more.
    "kv_offloading_size": (CHATS.count + CHATS.at_once) * CHATS.length * _TOKEN_BYTES / GIB,
}


def rates(generate: peer.Generate) -> peer.Figures:
    name = f"Later turns of {CHATS.count} chats of {CHATS.length:,} tokens, turns/s"
    return {name: CHATS.turns_a_second(generate, range(CONFIG["vocab_size"]))}


def main() -> None:
    peer.show_ratios(peer.on_kvdash(rates, **SETTINGS), peer.on_vllm(rates, **SETTINGS), at_least=2)


if __name__ == "__main__":
    main()
