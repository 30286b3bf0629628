from kvdash.celery import app
from kvdash.live.models import StoredFrame
from kvdash.live.snapshot import MAX_MISSED_FRAMES


@app.task
def forget_old_frames() -> None:
    StoredFrame.objects.filter(seq__lte=StoredFrame.last_seq() - MAX_MISSED_FRAMES).delete()
