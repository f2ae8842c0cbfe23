"""Tries the GPU with the torch of the user's Python, and prints what it found as its last line of JSON.

`gpu_check` hands this file's source to that Python, which may be older than the runner's.
"""

import importlib
import json
import warnings


def main() -> None:
    torch = importlib.import_module("torch")  # Only the user's Python has it, and the runner loads this file too.
    fault = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if not torch.version.cuda:
                fault = "it is built without CUDA"
            elif not torch.cuda.is_available():
                # torch gives its reason only as a warning.
                fault = str(caught[0].message) if caught else "CUDA does not initialise"
            else:
                # CUDA counts as available even to a torch that has no kernels for this GPU, so one is run.
                torch.ones(1, device="cuda").add(1).item()
        except Exception as error:
            fault = str(error) or repr(error)
    print("\n" + json.dumps([torch.__version__, torch.version.cuda, fault]))


if __name__ == "__main__":
    main()
