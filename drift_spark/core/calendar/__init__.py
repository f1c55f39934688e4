"""Windows, clock changes, holidays and data arrival times."""
