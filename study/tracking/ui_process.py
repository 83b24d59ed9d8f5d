"""The program that serves MLflow's UI. `UiServer` runs this file, so it imports nothing of ours.

`mlflow server` serves the same application, but imports MLflow twice: once to read its options,
and once more in the uvicorn process that it then starts.
"""

import gc
import socket
import sys
from pathlib import Path

# uvicorn must be loaded before MLflow, which then knows that it is a server and guards itself.
import uvicorn


def serve(store: str, artifact_root: str, host: str, port: str) -> None:
    """Serve a store until the process is stopped. An unreadable store raises an error at once."""
    # Before the slow imports, or a second `ui` would choose the same port and show this study.
    listener = socket.create_server((host, int(port)))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As on uvicorn's own socket.

    gc.disable()  # Collections free next to nothing during imports, and take a sixth of their time.
    from mlflow.server.fastapi_app import app
    from mlflow.server.handlers import initialize_backend_stores
    from starlette.responses import FileResponse
    from starlette.routing import Route

    start_page = Path(__file__).with_name("start.html")
    # First, since MLflow's last route takes every path.
    app.router.routes.insert(0, Route("/start", lambda _request: FileResponse(start_page)))
    initialize_backend_stores(store, store, artifact_root)
    gc.freeze()
    gc.enable()
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    serve(*sys.argv[1:])
