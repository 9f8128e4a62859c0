"""Reads and visits go in, and proposals come out. There are no I/O, locks or clocks here."""
