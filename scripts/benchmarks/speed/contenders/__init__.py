"""One program per contender. Each runs in its own process, and a peer also in its own virtual environment."""
