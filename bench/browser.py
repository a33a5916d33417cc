"""Headless Chromium, and a server on this machine for it to load pages from."""

import contextlib
import http.server
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from selenium import webdriver


@contextlib.contextmanager
def chromium() -> Iterator[webdriver.Chrome]:
    options = webdriver.ChromeOptions()
    rules = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("headless", "no-sandbox", rules):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # With a driver of ours, Selenium neither downloads one nor reports its use.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_script_timeout(300)
        yield driver


@contextlib.contextmanager
def serve(folders: Mapping[str, Path], isolated: bool) -> Iterator[str]:
    """Gives the address under which each folder has its name. An isolated page may use threads."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            name, _, rest = path.lstrip("/").partition("/")
            self.directory = str(folders.get(name, "/nonexistent"))
            return super().translate_path(f"/{rest}")

        def end_headers(self) -> None:
            if isolated:
                self.send_header("Cross-Origin-Opener-Policy", "same-origin")
                self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def evaluate(driver: webdriver.Chrome, body: str, *args: Any) -> Any:
    """Runs the body of an async function, which finds its arguments in `args`."""
    script = f"""const args = [...arguments], done = args.pop();
        (async () => {{ {body} }})()
            .then((value) => done([value]), (error) => done(`${{error}}`));"""
    result = driver.execute_async_script(script, *args)
    if isinstance(result, str):
        raise RuntimeError(result)
    return result[0]
