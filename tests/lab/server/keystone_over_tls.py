"""Serves an unmodified Keystone over TLS, which the lab's uWSGI is built without."""

import os

from keystone.server import wsgi
from werkzeug.serving import run_simple

folder = os.environ["OS_KEYSTONE_CONFIG_DIR"]
certificate = f"{folder}/server.pem", f"{folder}/server.key"
run_simple("192.0.2.1", 5000, wsgi.initialize_public_application(), threaded=True, ssl_context=certificate)
