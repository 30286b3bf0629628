"""CSV downloads in which users' text stays text."""

import csv
from collections.abc import Iterable

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from kvdash_inference.parsing.tables import FORMULA


def csv_response(name: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = content_disposition_header(True, f"{name}.csv") or ""
    # Without the mark, Excel reads the file in a legacy encoding.
    response.write("\N{BYTE ORDER MARK}")
    writer = csv.writer(response)
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
    return response


def inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
