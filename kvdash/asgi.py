"""What uvicorn serves: Django for HTTP, behind the body limits, and Channels for the websocket."""

import os

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kvdash.settings")
django_application = get_asgi_application()

from kvdash.web.limits import BodyLimit  # noqa: E402

application = ProtocolTypeRouter({"http": BodyLimit(django_application)})
