"""What uvicorn serves: Django, with the /v1 gateway and the websocket ahead of it."""

import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kvdash.settings")
django_application = get_asgi_application()

from kvdash.fleet.routing import with_fleet  # noqa: E402

application = with_fleet(django_application)
