"""The root of the REST API. Each app brings its routers."""

from importlib.metadata import version

from kvdash.accounts.access import Allow
from kvdash.accounts.api import router as accounts
from kvdash.audits.api import router as audits
from kvdash.fleet.api.deployments import router as deployments
from kvdash.fleet.api.hosts import router as hosts
from kvdash.fleet.api.verifications import router as verifications
from kvdash.fleet.discovery.api import router as sources
from kvdash.fleet.history.api import router as history
from kvdash.fleet.watching.api import router as watched_servers
from kvdash.planning.api.checks import router as checks
from kvdash.planning.api.diagnoses import router as diagnoses
from kvdash.planning.api.diffs import router as diffs
from kvdash.planning.api.plans import router as plans
from kvdash.planning.api.replays import router as replays
from kvdash.planning.api.speeds import router as speeds
from kvdash.profiles.api.hardware import router as hardware
from kvdash.profiles.api.models import router as models
from kvdash.web.api_docs import DescribedApi, ReferencePage
from kvdash.web.json_body import StrictParser
from kvdash.web.problems import answer_errors_as_problems

api = DescribedApi(
    title="kvdash",
    version=version("kvdash"),
    description="Whether a model's KV cache fits your GPUs: before a start, at a start, and while it runs.",
    urls_namespace="api",
    auth=Allow(),
    docs=ReferencePage(),
    parser=StrictParser(),
)
answer_errors_as_problems(api)

api.add_router("", accounts)
api.add_router("", checks)
api.add_router("", speeds)
api.add_router("", verifications)
api.add_router("", deployments)
api.add_router("", hosts)
api.add_router("", hardware)
api.add_router("", models)
api.add_router("", diagnoses)
api.add_router("", plans)
api.add_router("", diffs)
api.add_router("", watched_servers)
api.add_router("", sources)
api.add_router("", history)
api.add_router("", audits)
api.add_router("", replays)
