from django.contrib import messages
from django.db.models import F
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.profiles import services
from kvdash.profiles.forms import HardwareForm, ImportForm
from kvdash.profiles.hardware import read_hardware
from kvdash.profiles.importing.amd_smi import ROCM_QUERY
from kvdash.profiles.importing.nvidia_smi import QUERY
from kvdash.profiles.models import HardwareProfile
from kvdash.web.figures import number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.hardware.catalogue import GPUS
from kvdash_inference.hardware.units import MIB

MAX_SHOWN_CHANGES = 12

# The labels are headings that the import knows, so that an export can be edited and read back.
HARDWARE = Listing(
    "hardware profiles",
    [
        Column("Name", "name"),
        Column("Card", "gpu"),
        Column("Memory (MiB)", "total_mib", show=number, numeric=True),
        Column("Capability", "capability", numeric=True),
        Column("Bandwidth (GB/s)", "bandwidth_gb_s", show=number, numeric=True),
        Column("TFLOPS", "tflops", show=number, numeric=True),
        Column("Price per hour", "price_per_hour", show=lambda price: number(price, 2), numeric=True),
        Column("Owned", "owned", show=number, numeric=True),
    ],
    order="name",
    actions="profiles/_hardware_actions.html",
)


def index(request: UserRequest) -> HttpResponse:
    profiles = HardwareProfile.objects.annotate(total_mib=F("total_bytes") / MIB)
    return HARDWARE.respond(request, profiles, "profiles/hardware.html", {"catalogue": GPUS})


@requires(Role.OPERATOR)
def edit(request: UserRequest, profile_id: int | None = None) -> HttpResponse:
    profile = None if profile_id is None else get_object_or_404(HardwareProfile, pk=profile_id)
    if request.method == "GET" and not profile:
        # A card's price is set in the profile that stands in for it, if there is one.
        stand_in = HardwareProfile.objects.filter(name__iexact=request.GET.get("gpu", "")).first()
        if stand_in:
            return redirect(stand_in)
    form = HardwareForm(request.POST or None, initial=_as_typed(profile) if profile else request.GET.dict())
    if form.is_valid():
        with errors_into(form):
            saved = services.save_hardware(request.caller, read_hardware(form.cleaned_data), profile)
            messages.success(request, f"Saved {saved}.")
            return redirect("profiles:hardware")
    title = profile.name if profile else "Add hardware"
    return form_page(
        request, form, title, back="profiles:hardware", template="profiles/edit_hardware.html", profile=profile
    )


@requires(Role.OPERATOR)
def import_list(request: UserRequest) -> HttpResponse:
    form = ImportForm(request.POST or None, request.FILES or None)
    if form.is_valid():
        with errors_into(form):
            imported = services.import_hardware(request.caller, form.content())
            read = f"Imported {len(imported.items)} profile{pluralize(imported.items)}."
            messages.success(request, read if imported.changes else f"{read} Nothing has changed.")
            show_changes(request, imported.changes)
            for warning in imported.warnings[:MAX_SHOWN_CHANGES]:
                messages.warning(request, warning)
            if imported.ignored_columns:
                messages.warning(request, f"These columns were not used: {', '.join(imported.ignored_columns[:20])}.")
            return redirect("profiles:hardware")
    return form_page(
        request,
        form,
        "Import hardware",
        back="profiles:hardware",
        template="profiles/import.html",
        queries=(QUERY, ROCM_QUERY),
    )


def show_changes(request: UserRequest, changes: list[str]) -> None:
    for change in changes[:MAX_SHOWN_CHANGES]:
        messages.info(request, change)
    if len(changes) > MAX_SHOWN_CHANGES:
        messages.info(request, f"The activity log has {len(changes) - MAX_SHOWN_CHANGES:,} more changes.")


@require_POST
def delete(request: UserRequest, profile_id: int) -> HttpResponse:
    profile = get_object_or_404(HardwareProfile, pk=profile_id)
    services.delete_profile(request.caller, profile)
    messages.success(request, f"Deleted {profile}.")
    return redirect("profiles:hardware")


def _as_typed(profile: HardwareProfile) -> dict[str, object]:
    """What the catalogue supplies stays empty, so that it follows when another card is chosen."""
    supplied = vars(read_hardware({"gpu": profile.gpu})) if profile.gpu else {}
    own = {name: value for name, value in vars(profile).items() if value != supplied.get(name)}
    memory = f"{profile.total_bytes // MIB} MiB" if "total_bytes" in own else ""
    return own | {"gpu": profile.gpu, "memory": memory}
