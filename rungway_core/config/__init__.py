"""The project, and the settings that a run gets from rungway.yaml, `--config` and flags."""
