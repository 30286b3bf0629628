"""A real published checkpoint against transformers."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from kvdash_inference.capacity.source import read_path
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.runner import Runner
from support.engines import complete, settings_for, token_ids

QUESTIONS = ["What is the capital of France?", "Count from one to ten.", "Why is the sky blue?"]


def test_smollm_answers_as_in_transformers_through_preemption_and_the_host_tier(smollm_folder):
    tokenizer = AutoTokenizer.from_pretrained(smollm_folder)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    settings = settings_for(read_path(smollm_folder).config, pool_tokens=112, kv_offloading_size=0.05)
    with Runner.start(smollm_folder, settings) as runner:
        engine = Engine(runner)
        outputs = list(map(token_ids, complete(engine, prompts, 40)))
    occupancy = engine.scheduler.occupancy()
    assert occupancy.preemptions > 0 and occupancy.cached_tokens > 0
    assert "Paris" in tokenizer.decode(outputs[0])

    model = AutoModelForCausalLM.from_pretrained(smollm_folder, dtype=torch.float32)
    for prompt, output in zip(prompts, outputs, strict=True):
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + output[:-1]]), logits_to_keep=len(output)).logits
        assert logits[0].argmax(1).tolist() == output
