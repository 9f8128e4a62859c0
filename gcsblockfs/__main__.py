import sys

from gcsblockfs._cli.main import main

sys.exit(main())
