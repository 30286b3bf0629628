from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from kvdash.live.bus import Message
from kvdash.live.publishing import serialise


class StoredFrame(models.Model):
    """A recent frame, kept for the clients and web processes that missed it."""

    seq = models.BigAutoField(primary_key=True)
    frame = models.JSONField(encoder=DjangoJSONEncoder)

    class Meta:
        ordering = ["seq"]

    def __str__(self) -> str:
        return f"{self.frame['type']} {self.seq}"

    @property
    def text(self) -> str:
        return serialise({**self.frame, "seq": self.seq})

    @property
    def message(self) -> Message:
        return {"type": self.frame["type"], "seq": self.seq, "text": self.text}

    @classmethod
    def last_seq(cls) -> int:
        return cls.objects.aggregate(last=models.Max("seq", default=0))["last"]
