"""All that runs on the machine, on whatever Python it has. These modules use the standard library only."""
