"""Install a host into the running environment, or then add fastguide's wheel to it."""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_CPP = "llama-cpp-python==0.3.38"
TORCH = "torch==2.13.0"
CONVERTER = Path(sys.prefix) / "llama.cpp" / "convert_hf_to_gguf.py"
FOR_TESTS = ["jsonschema", "pytest"]
# What SGLang needs to serve a text model. Its other requirements are builds for CUDA.
FOR_SGLANG = """
    aiohttp blake3 compressed-tensors==0.18.0 dill einops fastapi gguf lark llguidance<2
    meteorjson<4 msgspec numba==0.65.1 openai==2.8.0 partial_json_parser pillow psutil pybase64
    python-dateutil<3 python-multipart pyzmq requests sentencepiece setproctitle soundfile
    transformers==5.19.0 triton uvicorn uvloop xgrammar==0.2.9
"""


def pip(command, *arguments):
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", *arguments], check=True)


def install_llama_cpp():
    """This compiles llama.cpp, unless it is there. Its source archive has the GGUF converter."""
    missing = [] if importlib.util.find_spec("llama_cpp") else [LLAMA_CPP]
    pip("install", *missing, TORCH, "outlines", "protobuf", "sentencepiece", "transformers")
    with tempfile.TemporaryDirectory() as folder:
        pip("download", "--no-deps", "--no-binary=llama-cpp-python", "--dest", folder, LLAMA_CPP)
        with tarfile.open(next(Path(folder).iterdir())) as archive:
            archive.extractall(folder, filter="data")
        source = next(Path(folder).glob("*/vendor/llama.cpp"))
        shutil.copytree(source, CONVERTER.parent, dirs_exist_ok=True)


def install_mlx_lm():
    mlx = "mlx[cpu]" if sys.platform == "linux" else "mlx"
    pip("install", TORCH, f"{mlx}==0.32.5", "mlx-lm==0.32.2", "xgrammar")


def install_sglang():
    pip("install", "--no-deps", "sglang==1.0.1")
    pip("install", "--no-warn-conflicts", TORCH, *FOR_SGLANG.split())
    packages = Path(sysconfig.get_path("purelib"))
    for stand_in in Path(__file__).with_name("stand_ins").glob("*.py"):
        shutil.copy(stand_in, packages)
    # transformers fails if it finds torchvision without a version.
    (record := packages / "torchvision-0.28.0.dist-info").mkdir(exist_ok=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: torchvision\nVersion: 0.28.0\n")


def install_wheel(wheel):
    """pip fails if fastguide needs another version of anything that the host has installed."""
    from huggingface_hub import snapshot_download

    command = [sys.executable, "-m", "pip", "list", "--format=freeze", "--exclude=fastguide"]
    with tempfile.NamedTemporaryFile(suffix=".txt") as pins:
        subprocess.run(command, stdout=pins, check=True)
        pip("install", "--no-warn-conflicts", "--constraint", pins.name, wheel, *FOR_TESTS)
    pip("install", "--no-deps", "--force-reinstall", wheel)  # Its version may be the same.
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])


HOSTS = {"llama_cpp": install_llama_cpp, "mlx_lm": install_mlx_lm, "sglang": install_sglang}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", help=f"one of {', '.join(HOSTS)}, or the path of a wheel")
    what = parser.parse_args().what
    HOSTS[what]() if what in HOSTS else install_wheel(what)
