from django.urls import path

from kvdash.fleet.views import deployments, hosts, overview, verifications

app_name = "fleet"
urlpatterns = [
    path("", overview.overview, name="overview"),
    path("deployments", deployments.index, name="deployments"),
    path("deployments/new", deployments.deploy, name="deploy"),
    path("deployments/<int:deployment_id>", deployments.detail, name="deployment"),
    path("deployments/<int:deployment_id>/change", deployments.act, name="change-deployment"),
    path("deployments/<int:deployment_id>/edit", deployments.edit, name="edit-deployment"),
    path("hosts", hosts.index, name="hosts"),
    path("hosts/<int:host_id>", hosts.detail, name="host"),
    path("hosts/<int:host_id>/drain", hosts.drain, name="drain-host"),
    path("hosts/<int:host_id>/remove", hosts.remove, name="remove-host"),
    path("check/verify", verifications.verify_asked, name="verify-asked"),
    path("checks/<int:check_id>/verify", verifications.verify, name="verify"),
    path("verifications", verifications.index, name="verifications"),
    path("verifications/<int:verification_id>", verifications.detail, name="verification"),
    path(
        "verifications/<int:verification_id>/stop",
        verifications.cancel,
        name="cancel-verification",
    ),
]
