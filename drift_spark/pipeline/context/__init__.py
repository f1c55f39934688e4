"""What every step of a run receives: the sources, the stored state and the log."""
