from django.http import HttpResponse

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.models import Activity
from kvdash.accounts.roles import Role
from kvdash.web.listing import Column, Listing

ACTIVITY = Listing(
    "changes",
    [
        Column("When", "created_at"),
        Column("Who", "actor"),
        Column("Did", "action"),
        Column("Kind", "kind"),
        Column("Name", "subject"),
        Column("Detail", "detail"),
    ],
)


@requires(Role.ADMIN)
def index(request: UserRequest) -> HttpResponse:
    return ACTIVITY.respond(request, Activity.objects.all(), "accounts/activity.html")
