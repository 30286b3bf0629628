from typing import Any

from ninja import Field, Query, Router, Schema

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.planning.api.checks import ENGINE_HELP
from kvdash.planning.links import check_url
from kvdash.planning.searching import find_plans, plan_url, read_demand, read_grid
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import Body, example
from kvdash_inference.advice.request import NODE_FIELDS
from kvdash_inference.advice.search.plan import for_default_engine
from kvdash_inference.capacity.result import Verdict
from kvdash_inference.engines.registry import OWN_ENGINE

router = Router(tags=["Plans"])


class PlanIn(Body):
    model_config = example(
        {
            "model": "Qwen/Qwen3-32B",
            "load": {"input_len": 1024, "output_len": 256, "request_rate": 30},
            "ttft_ms": 500,
            "tpot_ms": 50,
            "prices": {"L40S": 1.1, "H100-80GB": 2.5},
        }
    )

    model: str | dict[str, Any] = Field(description="A name, as in a check, or the content of a config.json.")
    load: dict[str, Any] | None = Field(None, description="As in a check, with `request_rate` or `max_concurrency`.")
    replay: int | None = Field(None, description="In place of a load: the id of a replay, whose trace is taken.")
    ttft_ms: float | str | None = Field(None, description="The longest wait for a first token.")
    tpot_ms: float | str | None = Field(None, description="The longest time for each further token.")
    percentile: int | str | None = Field(None, description="For both limits: 50, 90, 99 or `mean`. By default 90.")
    users: int | str | None = Field(None, description="In place of a load: how many hold a whole context at once.")
    context: int | str | None = Field(None, description="The longest request, in tokens. `users` needs it.")
    engine: str | None = Field(None, min_length=1, description=ENGINE_HELP)
    engine_version: str | None = None
    settings: dict[str, Any] | None = Field(None, description="A setting that is given here is not searched.")
    prices: dict[str, float] | None = Field(None, description="Of one card for an hour, over the stored prices.")
    owned: dict[str, int] | None = Field(None, description="How many of each card, over the stored counts.")
    only_owned: bool = False
    gpus_per_node: int | None = Field(None, description=NODE_FIELDS["gpus_per_node"])
    linked_gpus: int | None = Field(None, description=NODE_FIELDS["linked_gpus"])


class SetupOut(Schema):
    gpu: str
    gpu_count: int = Field(description="Of all replicas together.")
    replicas: int
    nodes_per_replica: int
    layout: str = Field(description="The replicas and the parallel sizes in words.")
    why_unusual: str | None = Field(description="Why operators seldom run that layout, if they do not.")
    tensor_parallel_size: int
    pipeline_parallel_size: int
    data_parallel_size: int | None
    attention_data_parallel_size: int | None
    decode_context_parallel_size: int | None
    enable_expert_parallel: bool | None
    kv_cache_dtype: str
    max_num_seqs: int
    max_num_batched_tokens: int
    users: int = Field(description="Whole contexts that the caches hold, at the low end of their estimate.")
    cost_per_hour: float | None
    cost_per_million_tokens: float | None = Field(description="Of output, under the load.")
    owned: bool
    speed: dict[str, Any] | None = Field(description="`ttft_ms`, `tpot_ms` and the rates, as in a check.")
    ceiling_tokens_per_s: float | None = Field(description="While all `users` decode, and no prompt arrives.")
    user_ceiling_tokens_per_s: float | None
    basis: str
    request: dict[str, Any] = Field(description="Its check, whose `hardware` is one replica's.")
    command: str = Field(description="Starts one replica.")
    url: str = Field(description="The page of that check.")


class PlanOut(Schema):
    engine: str
    engine_version: str | None
    context: int
    users: int | None
    load: dict[str, Any] | None = Field(description="For a trace, the means of its busiest stretch.")
    limits: dict[str, Any] | None
    count: int
    setups: list[SetupOut]
    cheaper_unusual: list[SetupOut] = Field(description="Those that cost less than the first, in an unusual layout.")
    load_curve: dict[str, Any] | None = Field(description="For the first set-up, latencies by load, and their `knee`.")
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
    """The set-ups that serve a load, or a number of users, cheapest first. Nothing is stored."""
    demand = read_demand(body.model_dump())
    (plan,) = find_plans(for_default_engine(demand, StoredLookup()))
    answer = plan.to_json(limit)
    for name in ("setups", "cheaper_unusual"):
        for fields, setup in zip(answer[name], getattr(plan, name), strict=False):
            fields["url"] = check_url(setup.request)
    return answer | {"url": plan_url(demand)}


@router.get("/grid", response=GridOut)
def get_grid(request: UserRequest, asked: Query[GridIn]) -> dict[str, Any]:
    """How many users each model holds on each card."""
    lookup = StoredLookup()
    grid = read_grid(asked.model_dump(), lookup)
    return {"engine": grid.engine or OWN_ENGINE.name, "items": [row.to_json() for row in grid.rows(lookup)]}
