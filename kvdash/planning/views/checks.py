from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from kvdash.accounts.access import Request
from kvdash.planning.models import Check


def ask(request: Request) -> HttpResponse:
    return render(request, "base.html")


def stored(request: Request, check_id: int) -> HttpResponse:
    return render(request, "base.html", {"check": get_object_or_404(Check, pk=check_id)})
