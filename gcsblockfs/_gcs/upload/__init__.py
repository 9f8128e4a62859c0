"""The protocols that store an object."""
