import sys

from ding_lite.entry.cli import main

sys.exit(main())
