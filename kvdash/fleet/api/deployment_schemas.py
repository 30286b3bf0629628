from datetime import datetime
from typing import Annotated, Any

from ninja import Field, Schema
from pydantic import AfterValidator, AliasPath, BaseModel, ConfigDict, StrictInt

from kvdash.fleet.models import Deployment, Event
from kvdash.fleet.occupancy import with_shares
from kvdash.planning.api.checks import CheckOut
from kvdash.web.json_body import Body, example

HostReference = str | Annotated[StrictInt, Field(ge=1, lt=2**63)] | None
DevicesIn = StrictInt | str | list[str | StrictInt] | None


class DeploymentIn(Body):
    model_config = example(
        {
            "name": "smol",
            "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "settings": {"max_model_len": 4096},
        },
    )

    name: str = Field(description="What clients of `/v1` give as `model`.")
    model: str | dict[str, Any] = Field(
        description="A profile, a Hub id or a folder; with `random_weights`, a config.",
    )
    settings: dict[str, Any] | None = Field(None, description="As in a check.")
    host: HostReference = Field(
        None,
        description="A host's name or id. By default any host where it fits.",
    )
    gpu: str | None = Field(None, description="The only model of card that will do, or `cpu`.")
    devices: DevicesIn = Field(
        None,
        description='How many, or which: `[0, 1]`, UUIDs, or `["cpu"]`.',
    )
    replicas: int = 1
    share_prefix_cache: bool = Field(
        False,
        description="Lets one user's requests hit another's prefixes.",
    )
    record_trace: bool = Field(
        False,
        description="Keeps lengths and salted block hashes on the host, for replay.",
    )
    random_weights: bool = Field(
        False,
        description="Downloads no weights. The engine then takes token ids only.",
    )


class DeploymentPatch(Body):
    """What is left out stays as it is. `null` clears `host`, `gpu`, `devices` or one setting."""

    model_config = example({"settings": {"max_model_len": 2048, "kv_offloading_size": None}})

    model: str | dict[str, Any] = Field(
        "",
        description="The same name keeps the deployed revision.",
    )
    settings: dict[str, Any] = Field({}, description="Merged into those that it has.")
    host: HostReference = None
    gpu: str | None = None
    devices: DevicesIn = None
    replicas: int = 1
    share_prefix_cache: bool = False
    record_trace: bool = False
    random_weights: bool = False


class ReplicaOut(BaseModel):
    # Not a `Schema`, whose way of reading each field costs too much for a list of thousands.
    model_config = ConfigDict(from_attributes=True)

    id: int
    host: str = Field(validation_alias=AliasPath("host", "name"))
    devices: list[str] = Field(validation_alias="device_ids")
    state: str = Field(
        validation_alias="shown_state",
        description="`waiting`, `starting`, `running`, `stopping` or `stale`.",
    )
    is_outdated: bool = Field(description="It has the settings from before a change.")
    claims: dict[str, int] = Field(description="The bytes set aside for it, by device.")
    pid: int | None
    progress: dict[str, Any] | None
    occupancy: Annotated[dict[str, Any], AfterValidator(with_shares)] | None
    started_at: datetime | None
    restarts: int
    retry_at: datetime | None


class RejectionOut(Schema):
    host: str
    reason: str


class DeploymentRowOut(Schema):
    id: int
    name: str
    model: str
    revision: str
    settings: dict[str, Any]
    state: Deployment.State
    is_stale: bool = Field(
        description="Its hosts have gone silent, so `state` is what was last heard.",
    )
    is_changing: bool = Field(description="A change, or its rollback, does not serve yet.")
    change_error: str = Field(description="Why the last change was rolled back, if it was.")
    message: str
    gpu: str = Field(validation_alias="card")
    max_model_len: int | None = Field(description="As granted.")
    replica_count: int
    share_prefix_cache: bool
    created_by: str
    created_at: datetime


class DeploymentOut(DeploymentRowOut):
    check: CheckOut | None = Field(description="What the last start measured, or the refusal.")  # type: ignore[valid-type]
    replicas: list[ReplicaOut]
    placement: list[RejectionOut] = Field(
        description="Why each host cannot take a replica that has no place.",
    )
    log_tail: str = Field(description="The last lines of the last engine that failed.")

    @staticmethod
    def resolve_check(deployment: Deployment) -> dict[str, Any] | None:
        stored, answer = deployment.last_check, deployment.answer
        return stored.to_json() | answer.to_json() if stored and answer else None


class EventOut(Schema):
    id: int
    kind: Event.Kind
    message: str
    created_at: datetime
