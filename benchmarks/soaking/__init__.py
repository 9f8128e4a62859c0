"""The parts of the soak test: the objects' versions, the workers and the uploader."""
