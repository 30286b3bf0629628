import time

from kvdash.celery import app
from kvdash.fleet.history.services import rollup, sampling


@app.task
def take_samples() -> None:
    sampling.take_samples(time.time())


@app.task
def roll_up() -> None:
    rollup.roll_up(time.time())
