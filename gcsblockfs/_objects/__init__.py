"""Reading and writing one object."""
