from datetime import datetime

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.audits.models import Channel, Delivery
from kvdash.audits.services import channels
from kvdash.audits.targets.names import unmatched
from kvdash.web.json_body import Body, example
from kvdash.web.site_url import browsed_url

router = Router(tags=["Notifications"])


class ChannelIn(Body):
    model_config = example({"url": "https://hooks.slack.com/services/T0/B0/SECRET", "only": ["production"]})

    url: str = Field("", description="A webhook, or an Apprise address. Never shown again. Left out, it is kept.")
    name: str = Field("", description="Left out, the service's.")
    only: list[str] = Field([], description="Names of targets. A `*` at the end stands for any ending.")
    least_severity: str = "warning"
    enabled: bool = True


class ChannelOut(Schema):
    id: int
    name: str
    service: str
    only: list[str]
    least_severity: str
    enabled: bool


class SavedChannelOut(ChannelOut):
    unmatched: list[str] = Field(description="Those of `only` that name nothing yet.")

    @staticmethod
    def resolve_unmatched(channel: Channel) -> list[str]:
        return unmatched(channel)


class DeliveryOut(Schema):
    id: int
    channel_id: int
    title: str
    body: str
    state: str = Field(description="queued, sent or failed.")
    attempts: int
    error: str = Field(description="Of the last attempt.")
    created_at: datetime
    sent_at: datetime | None


@router.get("/channels", response=list[ChannelOut])
@requires(Role.ADMIN)
@paginate
def list_channels(request: UserRequest) -> QuerySet[Channel]:
    """Where alerts and findings are sent."""
    return Channel.objects.order_by("name")


@router.post("/channels", response={201: SavedChannelOut})
@requires(Role.ADMIN)
def add_channel(request: UserRequest, body: ChannelIn) -> Status[Channel]:
    """Adds a channel, and tells it of what is open already."""
    return Status(201, _save(request, Channel(), body))


@router.put("/channels/{int:channel_id}", response=SavedChannelOut)
@requires(Role.ADMIN)
def replace_channel(request: UserRequest, channel_id: int, body: ChannelIn) -> Channel:
    """Changes a channel, and tells it of what it has missed."""
    return _save(request, get_object_or_404(Channel, pk=channel_id), body)


@router.delete("/channels/{int:channel_id}", response={204: None})
@requires(Role.ADMIN)
def delete_channel(request: UserRequest, channel_id: int) -> Status[None]:
    """Deletes a channel and its deliveries."""
    channels.delete_channel(request.caller, get_object_or_404(Channel, pk=channel_id))
    return Status(204, None)


@router.post("/channels/{int:channel_id}/test", response=DeliveryOut)
@requires(Role.ADMIN)
def test_channel(request: UserRequest, channel_id: int) -> Delivery:
    """Sends a test, and answers once the service has."""
    return channels.send_test(request.caller, get_object_or_404(Channel, pk=channel_id))


@router.get("/deliveries", response=list[DeliveryOut])
@requires(Role.ADMIN)
@paginate
def list_deliveries(request: UserRequest) -> QuerySet[Delivery]:
    """The delivery log, newest first."""
    return Delivery.objects.order_by("-pk")


def _save(request: UserRequest, channel: Channel, body: ChannelIn) -> Channel:
    site_url = browsed_url(request)
    return channels.save_channel(request.caller, channel, site_url=site_url, **body.model_dump())
