"""What the benchmark cases stand on: the server, the contenders, timing and reporting."""

import os
from pathlib import Path

# Both are read when google-auth and gcsfs are imported, and keep them on loopback.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"

#: The tree whose gcsblockfs is measured, whichever one is installed.
SOURCE_TREE = Path(__file__).resolve().parents[2]

KiB = 1024
MiB = 1024 * KiB
MB = 1_000_000
