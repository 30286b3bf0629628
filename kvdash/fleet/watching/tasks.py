import time

from kvdash.celery import app
from kvdash.fleet.watching.services import scrapes, speeds


@app.task
def scrape_servers() -> None:
    scrapes.scrape_servers()


@app.task
def measure_speeds() -> None:
    speeds.measure_speeds(time.time())
