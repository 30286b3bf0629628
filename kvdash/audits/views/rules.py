from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.audits.forms import RuleForm
from kvdash.audits.models import AlertRule
from kvdash.audits.services import rules
from kvdash.fleet.workloads import workload_names
from kvdash.web.figures import badge, number
from kvdash.web.forms import errors_into, form_page
from kvdash.web.listing import Column, Listing

RULES = Listing(
    "alert rules",
    [
        Column("Name", "name"),
        Column("When", lambda rule: rule.condition),
        Column("For (s)", "duration_s", show=number, numeric=True),
        Column("Severity", "severity", show=badge),
        Column("Covers", lambda rule: ", ".join(rule.only) or "everything"),
        Column("State", lambda rule: "active" if rule.enabled else "off", show=badge),
    ],
    search=["metric"],
    order="name",
    actions="audits/_rule_actions.html",
)


def index(request: UserRequest) -> HttpResponse:
    return RULES.respond(request, AlertRule.objects.all(), "audits/rules.html")


@requires(Role.OPERATOR)
def edit(request: UserRequest, rule_id: int | None = None) -> HttpResponse:
    rule = AlertRule() if rule_id is None else get_object_or_404(AlertRule, pk=rule_id)
    title = f"Edit {rule}" if rule.pk else "New alert rule"
    form = RuleForm(request.POST or None, initial=RuleForm.initial_of(rule))
    if form.is_valid():
        with errors_into(form):
            rules.save_rule(request.caller, rule, **form.cleaned_data)
            messages.success(request, f"Saved {rule}.")
            return redirect("audits:rules")
    return form_page(
        request,
        form,
        title,
        back="audits:rules",
        template="audits/named_form.html",
        names=workload_names(),
    )


@require_POST
def delete(request: UserRequest, rule_id: int) -> HttpResponse:
    rules.delete_rule(request.caller, get_object_or_404(AlertRule, pk=rule_id))
    return redirect("audits:rules")
