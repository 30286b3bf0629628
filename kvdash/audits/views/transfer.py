from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.audits.declared.fleet_file import read_fleet_file
from kvdash.audits.exports import download
from kvdash.audits.services import transfer
from kvdash.profiles.forms import ImportForm
from kvdash.profiles.views.hardware import show_changes
from kvdash.web.forms import errors_into, form_page


@requires(Role.OPERATOR)
def upload(request: UserRequest) -> HttpResponse:
    form = ImportForm(request.POST or None, request.FILES or None)
    if form.is_valid():
        with errors_into(form):
            fleet = read_fleet_file(form.content())
            changes = transfer.import_fleet(request.caller, fleet)
            messages.success(request, transfer.describe(fleet))
            show_changes(request, changes)
            return redirect("audits:audits")
    return form_page(request, form, "Import a fleet file", back="audits:audits", template="audits/import.html")


def export(request: UserRequest) -> HttpResponse:
    return download(HttpResponse(transfer.export_fleet(), content_type="application/yaml"), "fleet.yaml")
