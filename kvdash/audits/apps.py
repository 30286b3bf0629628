from django.apps import AppConfig
from django.db.models.signals import pre_save


class AuditsConfig(AppConfig):
    name = "kvdash.audits"

    def ready(self) -> None:
        from kvdash.audits import promises, reporting  # noqa: F401
        from kvdash.audits.services.renames import before_workload_is_saved
        from kvdash.audits.services.runs import recheck_manifest
        from kvdash.fleet.workloads import KINDS, SOURCES
        from kvdash.planning.services.manifests import manifest_changed

        manifest_changed.connect(recheck_manifest)
        for kind in (*KINDS.values(), SOURCES):
            pre_save.connect(before_workload_is_saved, sender=kind.model)
