"""The sampling parameters that a model's generation_config.json may set, as vLLM takes them."""

import json
import logging
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from kvdash_inference.capacity.config import parse_config
from kvdash_inference.engine.server.validation import StrictModel
from kvdash_inference.errors import InputError

logger = logging.getLogger(__name__)

TokenCount = Annotated[int, Field(ge=1, lt=2**63)]
Penalty = Annotated[float, Field(ge=-2, le=2)]


class SamplingFields(StrictModel):
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
    top_k: Annotated[int, Field(ge=-1, lt=2**63)] = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    skip_special_tokens: bool = True


class SamplingDefaults(SamplingFields):
    max_new_tokens: TokenCount | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Older checkpoints have them in config.json. A bad value is no reason to refuse a model."""
        files = [folder / "generation_config.json", folder / "config.json"]
        file = next(filter(Path.is_file, files), None)
        config = parse_config(file.read_bytes(), file.name) if file else {}
        usable = {}
        for name in filter(config.__contains__, cls.model_fields):
            try:
                cls.parse(json.dumps({name: config[name]}))
            except InputError as error:
                logger.warning("A default in %s is not used. %s", file, error)
            else:
                usable[name] = config[name]
        return cls.model_validate(usable)

    def fill_in(self, request: SamplingFields) -> None:
        for name in (self.model_fields_set - request.model_fields_set) & SamplingFields.model_fields.keys():
            setattr(request, name, getattr(self, name))
