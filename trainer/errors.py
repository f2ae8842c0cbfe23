"""How a job fails, and whether another attempt would only fail again."""

import re

# "Invalid buffer size" is what MPS says of one tensor that is too large.
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|Invalid buffer size|(CUBLAS|CUDNN)_STATUS_\w*ALLOC\w*_FAILED"
)
HARDWARE = re.compile(
    r"CUDA (error|driver|unknown error)|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|NCCL|ECC error|this machine's GPU"
)
TAKEN = "busy or unavailable"
"""CUDA says this to a second process, where the driver allows only one on each GPU."""
HUB_REFUSALS = ("GatedRepoError", "RepositoryNotFoundError", "RevisionNotFoundError", "DisabledRepoError")


class TrainerError(Exception):
    """Training cannot go on, for a reason that the message explains."""


class SetupError(TrainerError):
    """The model, the recipe or the hardware is not usable as configured."""


class Stopped(Exception):
    """The work was cut short at a moment when its state is whole, and whatever could be saved has been."""

    exit_code = 143


class Crowded(Stopped):
    """A cell found no room on a GPU that it shares. It is to go on with fewer cells beside it."""

    exit_code = 75


class DeviceLost(Stopped):
    """A kernel has left CUDA unusable in this process. The cell is to go on in another, on the next attention path."""

    exit_code = 76


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def in_brief(error: BaseException) -> str:
    """Names the error's cause too, since a Hub kernel's failure hides behind "not installed"."""
    briefs = []
    for cause in filter(None, (error, error.__context__)):
        first_line = str(cause).strip().partition("\n")[0]
        briefs.append(f"{type(cause).__name__}: {first_line}")
    return ", after ".join(briefs)


def diagnose(error: Exception) -> tuple[str, str]:
    """`setup` and `fatal` failures would recur, so only a `transient` one is worth the price of a retry."""
    text = f"{type(error).__name__}: {error}"
    if "no kernel image" in text:
        return "setup", f"This build of torch has no code for this GPU. Choose another GPU or image. ({text})"
    if isinstance(error, SetupError):
        return "setup", str(error)
    if isinstance(error, TrainerError):
        return "fatal", str(error)
    if is_out_of_memory(error):
        advice = "Lower recipe.max_length, or choose a smaller model or a device with more memory."
        return "fatal", f"Ran out of memory. {advice} ({text.splitlines()[0]})"
    if any(type(cause).__name__ in HUB_REFUSALS for cause in (error, error.__cause__)):
        return "setup", f"The Hub refuses this machine the model. Set HF_TOKEN to a token that may read it. ({text})"
    from_network = type(error).__module__.startswith(("httpx", "httpcore", "huggingface_hub"))
    from_hardware = isinstance(error, RuntimeError) and HARDWARE.search(text) and "device-side assert" not in text
    if isinstance(error, OSError) or from_network or from_hardware:
        return "transient", text
    return "fatal", text
