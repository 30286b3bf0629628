from django.urls import path

from kvdash.planning.views import check_page, checks, diagnoses, diffs, grid, plans, replays, speeds

app_name = "planning"
urlpatterns = [
    path("check", check_page.ask, name="check"),
    path("check/fill", check_page.fill, name="fill-check"),
    path("check/save", check_page.save, name="save-check"),
    path("checks", checks.index, name="checks"),
    path("warnings", checks.warnings, name="warnings"),
    path("checks/<int:check_id>", checks.stored, name="stored-check"),
    path("checks/<int:check_id>/delete", checks.delete, name="delete-check"),
    path("speeds", speeds.index, name="speeds"),
    path("speeds/<int:measurement_id>/delete", speeds.delete, name="delete-speed"),
    path("search", plans.plan, name="plan"),
    path("grid", grid.grid, name="grid"),
    path("diagnoses", diagnoses.index, name="diagnoses"),
    path("diagnoses/<int:diagnosis_id>", diagnoses.detail, name="diagnosis"),
    path("diagnoses/<int:diagnosis_id>/delete", diagnoses.delete, name="delete-diagnosis"),
    path("measurements", diagnoses.measurements, name="measurements"),
    path("measurements/<int:measurement_id>/delete", diagnoses.forget, name="delete-measurement"),
    path("diff", diffs.ask, name="diff"),
    path("manifests", diffs.index, name="manifests"),
    path("manifests/<int:manifest_id>", diffs.detail, name="manifest"),
    path("manifests/<int:manifest_id>/delete", diffs.delete, name="delete-manifest"),
    path("replays", replays.index, name="replays"),
    path("replays/<int:replay_id>", replays.detail, name="replay"),
    path("replays/<int:replay_id>/delete", replays.delete, name="delete-replay"),
]
