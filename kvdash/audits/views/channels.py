from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.audits.forms import ChannelForm
from kvdash.audits.models import Channel, Delivery
from kvdash.audits.services import channels
from kvdash.audits.targets.names import unmatched
from kvdash.fleet.workloads import workload_names
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing
from kvdash.web.site_url import browsed_url

DELIVERIES = Listing(
    "deliveries",
    [
        Column("Queued", "created_at"),
        Column("Channel", "channel__name"),
        Column("Message", "title"),
        Column("State", "state", show=badge),
        Column("Tries", "attempts", show=number, numeric=True),
        Column("Last error", "error"),
    ],
)


@requires(Role.ADMIN)
def index(request: UserRequest) -> HttpResponse:
    """The form that adds a channel is on this page, so that it takes one step."""
    initial = {"only": request.GET.get("only"), "least_severity": "warning"}
    form = ChannelForm(request.POST or None, initial=initial)
    if form.is_valid():
        with errors_into(form):
            form.cleaned_data["enabled"] = True
            return _tested(request, _save(request, Channel(), form))
    context = {
        "form": form,
        "channels": Channel.objects.order_by("name"),
        "names": workload_names(),
    }
    deliveries = Delivery.objects.select_related("channel")
    return DELIVERIES.respond(request, deliveries, "audits/channels.html", context)


@requires(Role.ADMIN)
def edit(request: UserRequest, channel_id: int) -> HttpResponse:
    channel = get_object_or_404(Channel, pk=channel_id)
    title, form = (
        f"Edit {channel}",
        ChannelForm(request.POST or None, initial=ChannelForm.initial_of(channel)),
    )
    form.fields["url"].widget.attrs["placeholder"] = "as stored"
    if form.is_valid():
        with errors_into(form):
            _warn_of_unmatched(request, _save(request, channel, form))
            return redirect("audits:channels")
    template = "audits/named_form.html"
    return form_page(request, form, title, back="audits:channels", template=template, names=workload_names())


@require_POST
@requires(Role.ADMIN)
def test(request: UserRequest, channel_id: int) -> HttpResponse:
    return _tested(request, get_object_or_404(Channel, pk=channel_id))


@require_POST
@requires(Role.ADMIN)
def delete(request: UserRequest, channel_id: int) -> HttpResponse:
    channels.delete_channel(request.caller, get_object_or_404(Channel, pk=channel_id))
    return redirect("audits:channels")


def _save(request: UserRequest, channel: Channel, form: ChannelForm) -> Channel:
    site_url = browsed_url(request)
    return channels.save_channel(request.caller, channel, site_url=site_url, **form.cleaned_data)


def _tested(request: UserRequest, channel: Channel) -> HttpResponse:
    if error := channels.send_test(request.caller, channel).error:
        messages.error(request, f"The test did not reach {channel}. {error}")
    else:
        messages.success(request, f"A test was sent to {channel}.")
    _warn_of_unmatched(request, channel)
    return redirect("audits:channels")


def _warn_of_unmatched(request: UserRequest, channel: Channel) -> None:
    for pattern in unmatched(channel):
        messages.warning(request, f"Nothing is named {pattern} yet. Deploy it, or add it under Watched servers.")
