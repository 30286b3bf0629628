import os
import shutil
from importlib import import_module
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# Triton reads this once, when it is imported, which transformers may do in any test.
if not (shutil.which("nvidia-smi") and import_module("torch").cuda.is_available()):
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(scope="session")
def shared_data():
    """Others' configs, logs and traces, which lie beside the checkout and are no part of it."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"no reference data at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def smollm_folder():
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


@pytest.fixture(scope="session")
def smollm_tokenizer(smollm_folder):
    from kvdash_inference.engine.text import Tokenizer

    return Tokenizer(smollm_folder)
