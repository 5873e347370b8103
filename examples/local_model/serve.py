"""Fetches SmolLM2-1.7B-Instruct, converts it once, and serves it on loopback with llama-server.

Arguments go on to llama-server, as in `--port 8081 --threads 4`.
"""

import os
import shutil
import sys
from pathlib import Path

from chaos.sandbox.cache import cache_path

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The model's own template drops the tool calls in a conversation. From this one, llama-server also
# learns how to parse a call, and how to hold it to the tool's JSON Schema.
TEMPLATE = Path(__file__).with_name("chat_template.jinja")


def weights() -> Path:
    """Return the GGUF file in the user's cache, making it if it is missing."""
    file = cache_path() / "models" / "SmolLM2-1.7B-Instruct-Q8_0.gguf"
    if not file.exists():
        from huggingface_hub import hf_hub_download

        from .convert import FILES, convert

        print(f"Fetching {MODEL} (3.4 GB), and converting it to {file} (1.8 GB).", flush=True)
        fetched = [Path(hf_hub_download(MODEL, name)) for name in FILES]
        file.parent.mkdir(parents=True, exist_ok=True)
        convert(fetched[0].parent, file)
    return file


def main() -> None:
    server = shutil.which("llama-server")
    if server is None:
        sys.exit(
            "llama-server is not on PATH. Install llama.cpp, as with "
            "`conda install -c conda-forge llama.cpp` or `brew install llama.cpp`."
        )
    command = [server, "--model", str(weights()), "--host", "127.0.0.1"]
    command += ["--alias", MODEL, "--jinja", "--chat-template-file", str(TEMPLATE)]
    command += ["--ctx-size", "2048", "--parallel", "2"]
    os.execv(server, command + sys.argv[1:])


if __name__ == "__main__":
    main()
