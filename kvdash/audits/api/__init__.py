from ninja import Router

from kvdash.audits.api import audits, channels, findings, rules

router = Router()
for module in (audits, findings, rules, channels):
    router.add_router("", module.router)
