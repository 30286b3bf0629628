"""An HTTP server on a free port of loopback, for the stand-ins."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def http_server(handler, address=("127.0.0.1", 0), **attributes):
    """The server has its `url` and the given attributes, which a handler finds on `self.server`."""
    with ThreadingHTTPServer(address, handler) as server:
        vars(server).update(attributes, url=f"http://{address[0]}:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
