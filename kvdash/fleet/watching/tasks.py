from kvdash.celery import app
from kvdash.fleet.watching import rounds


@app.task
def scrape_servers() -> None:
    rounds.scrape_servers()
