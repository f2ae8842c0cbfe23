"""Failures that another attempt would only repeat."""


class TrainerError(Exception):
    """Training cannot go on, for a reason that the message explains."""


class SetupError(TrainerError):
    """The model, the recipe or the hardware is not usable as configured."""
