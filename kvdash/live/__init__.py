"""The /ws/live stream. Any app, thread or process may publish to it."""

from kvdash.live.publishing import Frame, publish, publish_latest

__all__ = ["Frame", "publish", "publish_latest"]
