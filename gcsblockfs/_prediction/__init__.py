"""Events in, guesses out. No I/O, locks or clocks."""
