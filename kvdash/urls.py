from django.urls import include, path

from kvdash.api import api
from kvdash.fleet.exporting.views import metrics
from kvdash.health import healthz

urlpatterns = [
    path("healthz", healthz),
    path("metrics", metrics),
    path("api/v1/", api.urls),
    path("", include("kvdash.accounts.urls")),
    path("", include("kvdash.profiles.urls")),
    path("", include("kvdash.planning.urls")),
    path("", include("kvdash.fleet.urls")),
    path("", include("kvdash.fleet.watching.urls")),
    path("", include("kvdash.fleet.discovery.urls")),
    path("", include("kvdash.audits.urls")),
]

handler400 = "kvdash.web.problems.bad_request"
handler403 = "kvdash.web.problems.forbidden"
handler404 = "kvdash.web.problems.not_found"
handler500 = "kvdash.web.problems.server_error"
