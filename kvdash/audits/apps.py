from django.apps import AppConfig


class AuditsConfig(AppConfig):
    name = "kvdash.audits"

    def ready(self) -> None:
        from kvdash.audits import reporting  # noqa: F401
