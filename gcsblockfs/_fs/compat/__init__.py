"""Workarounds for other libraries. Each names the library, its fault, and the test of it."""
