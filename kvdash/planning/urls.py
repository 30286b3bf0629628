from django.urls import path

from kvdash.planning.views import checks

app_name = "planning"
urlpatterns = [
    path("check", checks.ask, name="check"),
    path("checks/<int:check_id>", checks.stored, name="stored-check"),
]
