from collections import Counter

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.profiles import services
from kvdash.profiles.forms import HubTokenForm, ModelForm
from kvdash.profiles.models import HubToken, ModelProfile
from kvdash.web.figures import compact, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash_inference.capacity.shape_json import shape_from_json
from kvdash_inference.engines.kvdash.runnable import why_not_runnable
from kvdash_inference.errors import InputError

MODELS = Listing(
    "models",
    [
        Column("Name", "name", link=ModelProfile.get_absolute_url),
        Column("Family", "family"),
        Column("Parameters", "parameters", show=compact, numeric=True),
        Column("Longest context", "max_model_len", show=number, numeric=True),
        Column("From", "origin"),
        Column("Revision", "revision", show=lambda revision: revision[:10]),
        Column("Added", "created_at"),
    ],
    search=["source"],
    order="name",
    actions="profiles/_model_actions.html",
)


def index(request: UserRequest) -> HttpResponse:
    return MODELS.respond(request, ModelProfile.objects.defer("shape", "config"), "profiles/models.html")


def detail(request: UserRequest, profile_id: int) -> HttpResponse:
    profile = get_object_or_404(ModelProfile, pk=profile_id)
    shape = shape_from_json(profile.shape)
    mixers = Counter(layer.mixer for layer in shape.layers if layer.mixer)
    context = {
        "profile": profile,
        "shape": shape,
        "mixers": mixers.most_common(),
        "not_runnable": why_not_runnable(shape, None),
    }
    return render(request, "profiles/model.html", context)


@requires(Role.OPERATOR)
def add(request: UserRequest) -> HttpResponse:
    form = ModelForm(request.POST or None, request.FILES or None, initial=request.GET.dict())
    if form.is_valid():
        with errors_into(form):
            given = form.cleaned_data
            return redirect(services.add_model(request.caller, given["name"], form.reference(), given["revision"]))
    folders = settings.KVDASH_MODEL_FOLDERS
    return form_page(
        request, form, "Add a model", back="profiles:models", template="profiles/add_model.html", folders=folders
    )


@require_POST
def repin(request: UserRequest, profile_id: int) -> HttpResponse:
    profile = get_object_or_404(ModelProfile, pk=profile_id)
    before = (profile.revision, profile.config)
    try:
        services.repin_model(request.caller, profile)
    except InputError as error:
        messages.error(request, str(error))
    else:
        messages.success(
            request, "Nothing has changed." if before == (profile.revision, profile.config) else "Updated."
        )
    return redirect(profile)


@require_POST
def delete(request: UserRequest, profile_id: int) -> HttpResponse:
    profile = get_object_or_404(ModelProfile, pk=profile_id)
    services.delete_profile(request.caller, profile)
    messages.success(request, f"Deleted {profile}.")
    return redirect("profiles:models")


@requires(Role.ADMIN)
def hub_token(request: UserRequest) -> HttpResponse:
    if "remove" in request.POST:
        services.remove_hub_token(request.caller)
        return redirect("profiles:hub-token")
    form = HubTokenForm(request.POST or None)
    if form.is_valid():
        with errors_into(form):
            services.set_hub_token(request.caller, form.cleaned_data["token"])
            return redirect("profiles:hub-token")
    set_at = HubToken.objects.values_list("created_at", flat=True).first()
    return form_page(
        request, form, "Hub token", back="profiles:models", template="profiles/hub_token.html", set_at=set_at
    )
