import os

from harness.vllm_server import ENVIRONMENT

# The newest vLLM has set the last variable already. The oldest is tested on its other runner.
os.environ.update(ENVIRONMENT, VLLM_ENABLE_V1_MULTIPROCESSING="0")
os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "0")
