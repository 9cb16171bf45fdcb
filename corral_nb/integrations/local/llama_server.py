"""Runs llama.cpp's server until standard input closes, which it does however the parent ends."""

from __future__ import annotations

import json
import os
import sys


def main() -> None:
    import xllamacpp

    settings = json.loads(sys.stdin.readline())
    address_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp's own output goes to the log.
    params = xllamacpp.CommonParams()
    params.model.path = settings["weights"]
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [settings["key"]]
    params.ui = False
    params.n_ctx = settings["context"]
    params.n_parallel = 1  # More slots split the prefixes between them, and evaluate more tokens.
    params.cache_ram_mib = settings["cache_mib"]
    # A prompt less like the last one than this goes through the store of past prefixes. Lower, and another level
    # overwrites this one's prefix; higher, and every task saves a copy, which crowds the other levels out.
    params.slot_prompt_similarity = 0.8
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.verbosity = 1
    server = xllamacpp.Server(params)
    print(server.listening_address, file=address_pipe, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
