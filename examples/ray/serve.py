"""Serves a language model with Ray Serve: `python serve.py MODEL.rush`. Answers stream:

curl -N localhost:8000 -d '{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50}'
"""

import argparse
import contextlib
import functools
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from batch_inference import cluster
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

import rushlight

OPTIONS = "temperature", "top_k", "top_p", "seed", "stop"
MOST_TOKENS = 1024


class Chat:
    """One replica. The program reaches it pickled, so a worker needs no copy of the file."""

    def __init__(self, fetch: Callable[[], rushlight.Program]) -> None:
        self.program = fetch()

    async def __call__(self, request: Request) -> Response:
        try:
            body: dict[str, Any] = await request.json()
            options = {key: body[key] for key in OPTIONS if key in body}
            most = min(body.get("max_tokens", MOST_TOKENS), MOST_TOKENS)
            answer = self.program.generate(body["messages"], max_tokens=most, **options)
        except (rushlight.Error, ValueError, TypeError, LookupError, AttributeError) as error:
            return PlainTextResponse(f"{type(error).__name__}: {error}\n", 400)
        # The pieces are made on another thread, as the client takes them.
        return StreamingResponse(answer, media_type="text/plain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--port", type=int, default=8000, help="on this machine's loopback")
    parser.add_argument("--address", help="of a Ray cluster; the default is to start a local one")
    options = parser.parse_args()

    # Ray gives each replica one CPU, so each program gets one thread.
    program = rushlight.load(options.model, threads=1)
    with cluster(options.address, options.replicas) as ray:
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": options.port})
        chat = serve.deployment(Chat, num_replicas=options.replicas, max_ongoing_requests=2)
        serve.run(chat.bind(functools.partial(ray.get, ray.put(program))))
        print(f"serving on port {options.port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()


if __name__ == "__main__":
    main()
