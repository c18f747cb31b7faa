import sys

from ding_lite.cli.main import main

sys.exit(main())
