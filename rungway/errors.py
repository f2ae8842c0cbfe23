"""The errors that both wings raise. `rungway.failures` gives each error its exit code."""


class ConfigError(Exception):
    """The configuration or the command line asks for something that cannot be done."""


class JobError(Exception):
    """The job failed, and would fail again."""


class ExportError(Exception):
    """Results could not be copied to their destination, or a model could not be exported. The originals remain."""


class PromiseError(Exception):
    """The model is whole, but its decision rule does not promise what was asked."""


class TransientJobError(Exception):
    """The job failed, but might not next time."""
