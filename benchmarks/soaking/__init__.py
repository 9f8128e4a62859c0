"""The parts of the soak test: the objects' versions, the workers and their tally."""
