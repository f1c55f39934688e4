"""The types that every layer shares: windows, bins, counts, baselines, findings and errors."""
