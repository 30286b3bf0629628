"""A list that searches, sorts, pages and exports. A view describes it; `components/listing.html` draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kvdash.web.columns import Column, containing
from kvdash.web.spreadsheets import csv_response

__all__ = ["ROWS_A_PAGE", "Column", "Listing"]

ROWS_A_PAGE = 50
MAX_SEARCH_WORDS = 8
FEW_MATCHES = 500


@dataclass(frozen=True)
class Listing:
    name: str
    """The rows in the plural: the label of the search box and the name of the export."""
    columns: Sequence[Column]
    search: Sequence[str] = ()
    """Every column is searched. These are further fields to search, which no column shows."""
    order: str = "-id"
    actions: str | None = None
    """A template for a last cell of buttons; it is given `row`."""

    def respond(
        self, request: HttpRequest, rows: QuerySet[Any], template: str, context: Mapping[str, Any] | None = None
    ) -> HttpResponse:
        """The page, whose template is given `table`; or, for `?format=csv`, every row that matches."""
        order = self._order(request.GET.get("sort", ""))
        rows = self._found(rows, request.GET.get("q", ""))
        # With ties broken in the same direction, an index on the column serves the whole order.
        rows = rows.order_by(order, "-pk" if order.startswith("-") else "pk")
        if request.GET.get("format") == "csv":
            values = ([column.value(row) for column in self.columns] for row in rows.iterator(chunk_size=2000))
            return csv_response(self.name, [column.label for column in self.columns], values)
        return render(request, template, {"table": self._table(request, rows, order), **(context or {})})

    def _found(self, rows: QuerySet[Any], query: str) -> QuerySet[Any]:
        """To count a few matches and then to fetch them would each search the whole table, so their ids are kept."""
        if not (words := query.split()[:MAX_SEARCH_WORDS]):
            return rows
        by_column = [column.conditions(rows, words) for column in self.columns]
        by_column += [[containing(name, word) for word in words] for name in self.search]
        by_word = [reduce(or_, conditions) for conditions in zip(*by_column, strict=True)]
        found = rows.filter(*by_word) if all(by_word) else rows.none()
        ids = list(found.order_by().values_list("pk", flat=True)[:FEW_MATCHES])
        return rows.filter(pk__in=ids) if len(ids) < FEW_MATCHES else found

    def _order(self, asked: str) -> str:
        return asked if any(column.source == asked.removeprefix("-") for column in self.columns) else self.order

    def _table(self, request: HttpRequest, rows: QuerySet[Any], order: str) -> dict[str, Any]:
        page = Paginator(rows, ROWS_A_PAGE).get_page(request.GET.get("page"))
        return {
            "name": self.name,
            "actions": self.actions,
            "query": request.GET.get("q", ""),
            "kept": [(key, value) for key, value in request.GET.items() if key not in ("q", "page")],
            "headings": [_heading(column, order) for column in self.columns],
            "rows": [(row, [column.cell(row) for column in self.columns]) for row in page],
            "page": page,
            "is_empty": not page.paginator.count and not request.GET.get("q"),
        }


def _heading(column: Column, order: str) -> dict[str, object]:
    heading: dict[str, object] = {"label": column.label, "numeric": column.numeric}
    if isinstance(column.source, str):
        heading["sort"] = f"-{column.source}" if order == column.source else column.source
        heading["sorted"] = {column.source: "ascending", f"-{column.source}": "descending"}.get(order)
    return heading
