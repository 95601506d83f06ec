"""Running vLLM on this machine, for the benchmarks and the tests. It listens on loopback only."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

PROCESSOR = "fastguide.integrations.vllm:VLLMGuideProcessor"
ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
CPU_OPTIONS = {"dtype": "float32", "enforce_eager": True, "max_model_len": 512}
_START_SECONDS = 600
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server(NamedTuple):
    url: str
    log: Path

    def metrics(self) -> dict[str, float]:
        """The samples on the server's page of metrics, by their names with their labels."""
        with _OPENER.open(self.url.removesuffix("v1") + "metrics", timeout=30) as page:
            lines = page.read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}


def is_cpu_only() -> bool:
    import torch

    return not torch.cuda.is_available()


@contextlib.contextmanager
def serve(
    model: str,
    flags: Sequence[str] = (),
    environment: Mapping[str, str] = {},
    program: str = "vllm",
) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).parent / program), "serve", model]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    variables = {**ENVIRONMENT, **os.environ, **environment}
    if is_cpu_only():
        command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", "512"]
        command += ["--max-num-seqs", "16", "--max-num-batched-tokens", "512"]
        variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "ASYNC_SCHEDULING": "1"}
    # The server is killed, so it cannot remove its own temporary files.
    with tempfile.TemporaryDirectory() as folder, open(Path(folder) / "server.log", "wb") as log:
        variables["TMPDIR"] = folder
        process = subprocess.Popen(
            [*command, *flags], env=variables, stdout=log, stderr=log, start_new_session=True
        )
        try:
            server = Server(f"http://127.0.0.1:{port}/v1", Path(log.name))
            _wait_for(server, process)
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _wait_for(server: Server, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), _OPENER.open(f"{server.url}/models", timeout=5):
            return
        time.sleep(0.5)
    raise RuntimeError(f"vLLM did not start:\n{server.log.read_text()[-4000:]}")
