from django.urls import path

from kvdash.audits.views import audits, channels, findings, pairs, rules, runs, transfer

app_name = "audits"
urlpatterns = [
    path("findings", findings.index, name="findings"),
    path("findings/<int:finding_id>", findings.show, name="finding"),
    path("findings/<int:finding_id>/acknowledge", findings.acknowledge, name="acknowledge"),
    path("findings/<int:finding_id>/silence", findings.silence, name="silence"),
    path("findings/<int:finding_id>/reopen", findings.reopen, name="reopen"),
    path("findings/<int:finding_id>/apply", findings.apply_remedy, name="apply-remedy"),
    path("audits", audits.index, name="audits"),
    path("audits/new", audits.edit, name="add"),
    path("audits/import", transfer.upload, name="import"),
    path("audits/export", transfer.export, name="export"),
    path("audits/<int:audit_id>", audits.show, name="audit"),
    path("audits/<int:audit_id>/edit", audits.edit, name="edit"),
    path("audits/<int:audit_id>/delete", audits.delete, name="delete"),
    path("audits/<int:audit_id>/run", runs.start, name="run-now"),
    path("audits/<int:audit_id>/pairs", pairs.index, name="pairs"),
    path("audits/<int:audit_id>/pairs/new", pairs.add, name="add-pair"),
    path("audits/pairs/<int:pair_id>", pairs.edit, name="edit-pair"),
    path("audits/pairs/<int:pair_id>/delete", pairs.delete, name="delete-pair"),
    path("audits/runs/<int:run_id>", runs.show, name="run"),
    path("alert-rules", rules.index, name="rules"),
    path("alert-rules/new", rules.edit, name="add-rule"),
    path("alert-rules/<int:rule_id>", rules.edit, name="edit-rule"),
    path("alert-rules/<int:rule_id>/delete", rules.delete, name="delete-rule"),
    path("channels", channels.index, name="channels"),
    path("channels/<int:channel_id>", channels.edit, name="edit-channel"),
    path("channels/<int:channel_id>/test", channels.test, name="test-channel"),
    path("channels/<int:channel_id>/delete", channels.delete, name="delete-channel"),
]
