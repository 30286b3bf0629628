from kvdash.celery import app
from kvdash.planning.services import replays


@app.task
def run_replays() -> None:
    replays.run_waiting()
