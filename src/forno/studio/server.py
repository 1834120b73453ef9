"""The studio's HTTP server."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import uvicorn

from forno.data.dataset import open_dataset
from forno.errors import FornoError
from forno.models.gan import load
from forno.runtime.cpu import retain_freed_memory
from forno.storage.model_paths import BUNDLED_NAME
from forno.studio.app import create_app
from forno.studio.middleware import AccessPolicy


def serve(
    models: Sequence[Path | str] = (),
    *,
    dataset: Path | str | None = None,
    run: Path | str | None = None,
    host: str = "127.0.0.1",
    port: int = 8765,
    allow_hosts: Sequence[str] = (),
    token: str | None = None,
    backbones: Path | None = None,
    view_model: Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    ready: Callable[[str], object] = print,
) -> None:
    """Serve the studio until Ctrl-C. `ready` receives the page's URL, including any token."""
    access = AccessPolicy.for_hosts(host, *allow_hosts, token=token)
    retain_freed_memory()
    with _open_listener(host, port) as listener:
        app = create_app(
            {str(m): load(m, device=device, precision=precision) for m in models or [BUNDLED_NAME]},
            dataset=open_dataset(dataset) if dataset else None,
            run=Path(run) if run else None,
            backbones=backbones,
            view_model=view_model,
            access=access,
        )
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        ready(_format_url(host, listener.getsockname()[1], access.token))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FornoError(
            f"The studio cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --port, or 0 for any free port."
        ) from error
    # Connections inherit this. Without it, each small response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(host: str, port: int, token: str | None) -> str:
    name = "localhost" if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    # A token in the fragment reaches the page's script, but no server log.
    return f"http://{name}:{port}/" + (f"#token={quote(token, safe='')}" if token else "")
