"""Provider failures, named for the caller's next move."""


class ProviderError(Exception):
    """The call failed, or its result is unknown. Look the machine up by name before assuming anything."""


class NoCapacityError(ProviderError):
    """The offer is sold out and nothing was created. Try the next one."""
