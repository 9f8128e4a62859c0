"""Fetching what a program is likely to want next, within one account of unread bytes."""
