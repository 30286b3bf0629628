import time

from kvdash.celery import app
from kvdash.fleet.history import rolling, sampling


@app.task
def take_samples() -> None:
    sampling.take_samples(time.time())


@app.task
def roll_up() -> None:
    rolling.roll_up(time.time())
