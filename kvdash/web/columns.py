"""A list's column: what its cells show, and which rows show a given word in it."""

import html
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import Any

from django.db.models import CharField, DateTimeField, Q, QuerySet, TextField
from django.db.models.expressions import RawSQL
from django.utils import timezone
from django.utils.safestring import SafeString

from kvdash.web.figures import NOTHING, when
from kvdash.web.relative_time import spans_reading

_TAG = re.compile("<[^>]*>")


@dataclass(frozen=True)
class Column:
    label: str
    source: str | Callable[[Any], object]
    """A field or annotation, such as `host__name`, which also sorts; or a function of the row, which does not.

    A search calls the function for every row, so a very long list is better off with an annotation.
    """
    show: Callable[[Any], str] | None = None
    """Formats the value for the page, as the filters of `figures` do. The export keeps the value itself."""
    link: Callable[[Any], str] | None = None
    numeric: bool = False

    def value(self, row: Any) -> object:
        if callable(self.source):
            return self.source(row)
        return reduce(lambda owner, name: owner and getattr(owner, name), self.source.split("__"), row)

    def cell(self, row: Any) -> dict[str, object]:
        return {"text": self._shown(self.value(row)), "url": self.link and self.link(row), "numeric": self.numeric}

    def conditions(self, rows: QuerySet[Any], words: Sequence[str]) -> list[Q]:
        """For each word, the condition that a row's cell has it. An empty one stands for no row."""
        if callable(self.source):
            texts = {row.pk: self._searched_text(self.source(row)) for row in rows}
            return [_with_ids(_having(word, texts)) for word in words]
        field = rows.query.clone().resolve_ref(self.source).output_field
        if isinstance(field, CharField | TextField) and not self.show:
            return [containing(self.source, word) for word in words]
        if isinstance(field, DateTimeField) and not self.show:
            return [_at_times_reading(self.source, word) for word in words]
        values = rows.order_by().values_list(self.source, flat=True).distinct()
        texts = {value: self._searched_text(value) for value in values}
        return [_with_values(self.source, _having(word, texts)) for word in words]

    def _shown(self, value: object) -> object:
        if self.show:
            value = self.show(value)
        elif isinstance(value, datetime):
            value = when(value)
        return NOTHING if value in (None, "") else value

    def _searched_text(self, value: object) -> str:
        """What the cell reads, and the whole of a text that it cuts short or rewords."""
        shown = self._shown(value)
        text = html.unescape(_TAG.sub("", shown)) if isinstance(shown, SafeString) else shown
        return _plain(f"{text} {value}" if isinstance(value, str) else str(text))


def containing(field_name: str, word: str) -> Q:
    """SQLite's LIKE knows the cases of ASCII only."""
    if word.isascii():
        return Q((f"{field_name}__icontains", word))
    return Q((f"{field_name}__iregex", re.escape(word)))


def _plain(text: str) -> str:
    """So that 8192 finds 8,192."""
    return text.replace(",", "").casefold()


def _having(word: str, texts: Mapping[Any, str]) -> list[Any]:
    word = _plain(word)
    return [key for key, text in texts.items() if word in text]


def _with_ids(ids: Sequence[int]) -> Q:
    """Written out, since there may be more than a statement takes parameters."""
    return Q(pk__in=RawSQL(",".join(f"{pk:d}" for pk in ids), ())) if ids else Q()


def _with_values(field_name: str, values: Sequence[Any]) -> Q:
    listed = Q((f"{field_name}__in", values)) if values else Q()
    return listed | Q((f"{field_name}__isnull", True)) if None in values else listed


def _at_times_reading(field_name: str, word: str) -> Q:
    now = timezone.now()
    spans = spans_reading(word.casefold())
    return Q.create([(f"{field_name}__range", (now + start, now + end)) for start, end in spans], Q.OR)
