"""A webhook and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
from contextlib import contextmanager
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from support.loopback import QuietHandler, http_server
from support.services import free_port


class _Handler(QuietHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        if self.server.status < 300:
            self.server.received.append(body)
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", 2)
        self.end_headers()
        self.wfile.write(b"ok")


def webhook():
    """It answers with `status`. `received` has the bodies that it took, and `paths` every request's."""
    return http_server(_Handler, status=200, received=[], paths=[])


@contextmanager
def mail_server():
    received = []

    async def handle(server, session, envelope):
        received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    handler = SimpleNamespace(handle_DATA=handle)
    controller = Controller(handler, "127.0.0.1", free_port(), server_hostname="localhost", ready_timeout=60)
    controller.start()
    try:
        yield SimpleNamespace(port=controller.port, received=received)
    finally:
        controller.stop()
