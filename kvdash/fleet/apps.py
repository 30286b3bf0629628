from django.apps import AppConfig


class FleetConfig(AppConfig):
    name = "kvdash.fleet"

    def ready(self) -> None:
        from kvdash.fleet import snapshot  # noqa: F401
        from kvdash.fleet.watching import running  # noqa: F401
