from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.profiles import services
from kvdash.profiles.models import HubToken, ModelProfile
from kvdash.web.json_body import Body, example
from kvdash_inference.capacity.catalogue import model_names

router = Router(tags=["Models"])


class RevisionIn(Body):
    revision: str | None = Field(None, description="A branch, tag or commit on the Hub; by default the newest.")


class ModelIn(RevisionIn):
    model_config = example({"model": "Qwen/Qwen3-8B"})

    model: str | dict[str, Any] = Field(description="A Hub id, a catalogue name, a folder, or a config.json's content.")
    name: str = Field("", description="By default the Hub id, or the folder's name.")


class NameOut(Schema):
    name: str


class ModelOut(NameOut):
    id: int
    origin: str = Field(description="`hub`, `catalogue`, `folder` or `config`.")
    source: str
    revision: str
    family: str
    parameters: int
    max_model_len: int
    created_at: datetime


class HubTokenIn(Body):
    token: str


class HubTokenOut(Schema):
    is_set: bool


@router.get("/model-catalogue", response=list[NameOut])
@paginate
def list_catalogue(request: UserRequest) -> list[NameOut]:
    """The models that can be checked with no network."""
    return [NameOut(name=name) for name in model_names()]


@router.get("/model-profiles", response=list[ModelOut])
@paginate
def list_models(request: UserRequest) -> QuerySet[ModelProfile]:
    """Your models, by name."""
    return ModelProfile.objects.defer("shape", "config").order_by("name")


@router.post("/model-profiles", response={201: ModelOut})
def add_model(request: UserRequest, body: ModelIn) -> Status[ModelProfile]:
    """Reads a model's shape, never its weights, and pins its revision."""
    return Status(201, services.add_model(request.caller, body.name, body.model, body.revision))


@router.get("/model-profiles/{int:profile_id}", response=ModelOut)
def get_model(request: UserRequest, profile_id: int) -> ModelProfile:
    """One profile."""
    return get_object_or_404(ModelProfile, pk=profile_id)


@router.patch("/model-profiles/{int:profile_id}", response=ModelOut)
def repin_model(request: UserRequest, profile_id: int, body: RevisionIn) -> ModelProfile:
    """Reads the model again, and moves its pin."""
    return services.repin_model(request.caller, get_object_or_404(ModelProfile, pk=profile_id), body.revision)


@router.delete("/model-profiles/{int:profile_id}", response={204: None})
def delete_model(request: UserRequest, profile_id: int) -> Status[None]:
    """Deletes a profile. Stored checks of it remain."""
    services.delete_profile(request.caller, get_object_or_404(ModelProfile, pk=profile_id))
    return Status(204, None)


@router.get("/hub-token", response=HubTokenOut)
@requires(Role.ADMIN)
def get_hub_token(request: UserRequest) -> HubTokenOut:
    """Whether a Hugging Face token is set. It cannot be read back."""
    return HubTokenOut(is_set=HubToken.objects.exists())


@router.put("/hub-token", response={204: None})
@requires(Role.ADMIN)
def set_hub_token(request: UserRequest, body: HubTokenIn) -> Status[None]:
    """Sets the token with which gated and private models are read."""
    services.set_hub_token(request.caller, body.token)
    return Status(204, None)


@router.delete("/hub-token", response={204: None})
@requires(Role.ADMIN)
def remove_hub_token(request: UserRequest) -> Status[None]:
    """Removes the Hugging Face token."""
    services.remove_hub_token(request.caller)
    return Status(204, None)
