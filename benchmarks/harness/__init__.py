"""What the benchmark cases stand on: the server, the contenders, timing and reporting."""

import os

# Both are read when google-auth and gcsfs are imported, and keep them on loopback.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"

KiB = 1024
MiB = 1024 * KiB
MB = 1_000_000
