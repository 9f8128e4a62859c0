"""The `gcsblockfs` command."""
