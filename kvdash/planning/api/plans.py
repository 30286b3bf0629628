from typing import Any

from ninja import Field, Query, Router, Schema

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.planning.api.checks import ENGINE_HELP
from kvdash.planning.links import check_url
from kvdash.planning.searching import find_plans, plan_url, read_grid
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import Body, example
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import for_default_engine
from kvdash_inference.capacity.result import Verdict
from kvdash_inference.engines.registry import OWN_ENGINE

router = Router(tags=["Plans"])


class PlanIn(Body):
    model_config = example({"model": "Qwen/Qwen3-32B", "context": 8192, "users": 50, "prices": {"L40S": 1.1}})

    model: str | dict[str, Any] = Field(description="A name, as in a check, or the content of a config.json.")
    context: int | str = Field(description="Each user's longest request, in tokens.")
    users: int | str = Field(description="How many hold that context at the same time.")
    engine: str | None = Field(None, min_length=1, description=ENGINE_HELP)
    engine_version: str | None = None
    settings: dict[str, Any] | None = Field(None, description="A parallel size or cache dtype set here is kept.")
    prices: dict[str, float] | None = Field(None, description="Of one card for an hour, over the stored prices.")
    owned: dict[str, int] | None = Field(None, description="How many of each card, over the stored counts.")
    only_owned: bool = False


class SetupOut(Schema):
    gpu: str
    gpu_count: int = Field(description="Of all replicas together.")
    replicas: int
    tensor_parallel_size: int
    pipeline_parallel_size: int
    kv_cache_dtype: str
    users: int = Field(description="Whole contexts that the caches hold, at the low end of their estimate.")
    cost_per_hour: float | None
    owned: bool
    ceiling_tokens_per_s: float | None = Field(description="What memory bandwidth allows; real engines stay below.")
    user_ceiling_tokens_per_s: float | None
    basis: str
    request: dict[str, Any] = Field(description="Its check, whose `hardware` is one replica's.")
    command: str = Field(description="Starts one replica.")
    url: str = Field(description="The page of that check.")


class PlanOut(Schema):
    engine: str
    engine_version: str | None
    context: int
    users: int
    count: int
    setups: list[SetupOut]
    reach: list[dict[str, int]] = Field(description="For the first set-up, the longest `context` by `users`.")
    warnings: list[dict[str, str]] = Field(description="Of the first set-up; with none, why none can be found.")
    url: str = Field(description="The page of this search.")


class GridIn(Schema):
    models: list[str] = Field([], description="Popular ones by default.")
    gpus: list[str] = Field([], description="By default those that you own, then popular ones.")
    count: int = Field(1, description="Cards that serve a model together.")
    context: str = "8192"
    engine: str | None = Field(None, min_length=1, description=ENGINE_HELP)
    engine_version: str | None = None


class CellOut(Schema):
    gpu: str
    users: int
    verdict: Verdict
    may_run_out: bool = Field(description="Whether its check warns of the warm-up.")
    request: dict[str, Any]


class RowOut(Schema):
    model: str
    context: int = Field(description="As asked, or the model's own limit if that is less.")
    cells: list[CellOut]


class GridOut(Schema):
    engine: str = Field(description="As named, else kvdash's own. A cell's `request` has the one that answers.")
    items: list[RowOut]


@router.post("/plans", response=PlanOut)
@requires(Role.VIEWER)
def find_setups(request: UserRequest, body: PlanIn, limit: int = Query(100, ge=1)) -> dict[str, Any]:
    """The set-ups that serve a context to a number of users, cheapest first. Nothing is stored."""
    demand = Demand.from_json(body.model_dump())
    (plan,) = find_plans(for_default_engine(demand, StoredLookup()))
    answer = plan.to_json(limit)
    for fields, setup in zip(answer["setups"], plan.setups, strict=False):
        fields["url"] = check_url(setup.request)
    return answer | {"url": plan_url(demand)}


@router.get("/grid", response=GridOut)
def get_grid(request: UserRequest, asked: Query[GridIn]) -> dict[str, Any]:
    """How many users each model holds on each card."""
    lookup = StoredLookup()
    grid = read_grid(asked.model_dump(), lookup)
    return {"engine": grid.engine or OWN_ENGINE.name, "items": [row.to_json() for row in grid.rows(lookup)]}
