"""Replay: prefetching a run along the recording of an earlier one."""
