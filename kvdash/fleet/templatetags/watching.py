from django import template

from kvdash.fleet.models import WatchedServer

register = template.Library()
SHOWN = 12


@register.simple_tag
def watched_servers() -> list[WatchedServer]:
    """Those that an operator would look at first: the ones that do not answer, then the fullest."""

    def urgency(server: WatchedServer) -> float:
        if server.state == "stopped":
            return -1
        return server.last_reading.usage if server.state == "online" and server.last_reading else 2

    return sorted(WatchedServer.objects.order_by("name"), key=urgency, reverse=True)[:SHOWN]
