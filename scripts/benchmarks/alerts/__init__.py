"""The alert benchmark: faults injected into real and simulated tables."""
