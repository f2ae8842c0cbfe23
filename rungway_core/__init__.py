"""What a run is, with no Prefect: its configuration, its kinds of work, its plan, its verdict and its reports."""
