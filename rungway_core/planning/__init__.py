"""What a job would rent, how long it would take and what it may cost. Nothing here rents anything."""
