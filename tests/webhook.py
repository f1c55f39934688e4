"""An HTTP server on loopback that acts as a notification channel."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBHOOK_CHANNELS = [{"url_env": "HOOK_URL"}]


@contextmanager
def start_webhook_server():
    """Yield a server that appends the JSON body of each POST request to `server.received`.

    Each request consumes one item of `server.answers`: an HTTP status, or "hang" for no response. The default is 200.
    """

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append(json.loads(body))
            response = server.answers.pop(0) if server.answers else 200
            if response == "hang":
                shutdown_event.wait(30)
                return
            self.send_response(response)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler)
    shutdown_event = threading.Event()
    server.received = []
    server.answers = []
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield server
    finally:
        shutdown_event.set()
        server.shutdown()
        server.server_close()
