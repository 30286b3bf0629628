"""The form of every list in the API, `{"items": [...], "count": N}`, for ninja's `@paginate`."""

from ninja import Field, Schema
from ninja.pagination import LimitOffsetPagination


class Pagination(LimitOffsetPagination):
    class Input(Schema):
        limit: int = Field(100, ge=1, le=1000, description="How many items to return.")
        offset: int = Field(0, ge=0, le=10**9, description="How many items to skip.")
