"""`gcsblockfs check`: whether a real bucket behaves as we assume."""
