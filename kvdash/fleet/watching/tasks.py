from kvdash.celery import app
from kvdash.fleet.watching.services import scrapes


@app.task
def scrape_servers() -> None:
    scrapes.scrape_servers()
