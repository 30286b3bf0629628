from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, File, Router, Schema, Status, UploadedFile
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.profiles import services
from kvdash.profiles.hardware import read_hardware
from kvdash.profiles.models import HardwareProfile
from kvdash.web.json_body import Body, example
from kvdash_inference.hardware.catalogue import GPUS

router = Router(tags=["Hardware"])


class HardwareIn(Body):
    model_config = example({"gpu": "L40S", "price_per_hour": 1.1, "owned": 8})

    gpu: str | None = Field(None, description="A card of the catalogue, which supplies what is left out.")
    name: str | None = Field(None, description="By default the card's, whose price and count this then sets.")
    memory: str | float | None = Field(None, description="As nvidia-smi or the box says: `24GB`, `23028 MiB`, or GiB.")
    capability: str | None = None
    bandwidth_gb_s: float | None = None
    tflops: float | None = None
    price_per_hour: float | None = None
    owned: int | None = None


class GpuOut(Schema):
    name: str
    memory_bytes: int = Field(description="As CUDA reports it: what a check counts on.")
    capability: str
    bandwidth_gb_s: float | None
    tflops: float | None


class CatalogueGpuOut(GpuOut):
    """Rates are nominal peaks: dense, and of one direction."""

    architecture: str | None
    fp8_tflops: float | None
    fp4_tflops: float | None
    int8_tops: float | None
    link: str | None = Field(description="Between cards: `nvlink`, `xgmi`, `pcie` or `network`.")
    link_gb_s: float | None
    linked_devices: int = Field(description="How many cards the link joins.")
    node_devices: int
    has_unified_memory: bool
    is_slice: bool


class HardwareOut(GpuOut):
    id: int
    gpu: str
    total_bytes: int = Field(description="As nvidia-smi reports it.")
    price_per_hour: float | None
    owned: int


class ImportedOut(Schema):
    items: list[HardwareOut]
    changes: list[str] = Field(description="A sentence for each profile that is new or has changed.")
    warnings: list[str]
    ignored_columns: list[str]


@router.get("/gpus", response=list[CatalogueGpuOut])
@paginate
def list_gpus(request: UserRequest) -> list[dict[str, Any]]:
    """The catalogue's cards, which a check can name with no profile."""
    return [vars(card) | {"capability": card.capability_name, "architecture": card.architecture} for card in GPUS]


@router.get("/hardware-profiles", response=list[HardwareOut])
@paginate
def list_hardware(request: UserRequest) -> QuerySet[HardwareProfile]:
    """Your own cards, prices and counts."""
    return HardwareProfile.objects.order_by("name")


@router.post("/hardware-profiles", response={201: HardwareOut})
def add_hardware(request: UserRequest, body: HardwareIn) -> Status[HardwareProfile]:
    """Adds a profile."""
    return Status(201, services.save_hardware(request.caller, read_hardware(body.model_dump())))


@router.post("/hardware-profiles/import", response=ImportedOut)
def import_hardware(request: UserRequest, file: File[UploadedFile]) -> services.Imported:
    """Adds or updates profiles from a CSV file or the output of nvidia-smi.

    Only what the file states is changed, and a bad row changes nothing.
    """
    return services.import_hardware(request.caller, file.read())


@router.get("/hardware-profiles/{int:profile_id}", response=HardwareOut)
def get_hardware(request: UserRequest, profile_id: int) -> HardwareProfile:
    """One profile."""
    return get_object_or_404(HardwareProfile, pk=profile_id)


@router.put("/hardware-profiles/{int:profile_id}", response=HardwareOut)
def replace_hardware(request: UserRequest, profile_id: int, body: HardwareIn) -> HardwareProfile:
    """Replaces a profile."""
    profile = get_object_or_404(HardwareProfile, pk=profile_id)
    return services.save_hardware(request.caller, read_hardware(body.model_dump()), profile)


@router.delete("/hardware-profiles/{int:profile_id}", response={204: None})
def delete_hardware(request: UserRequest, profile_id: int) -> Status[None]:
    """Deletes a profile. Stored checks of it remain."""
    services.delete_profile(request.caller, get_object_or_404(HardwareProfile, pk=profile_id))
    return Status(204, None)
