import sys

from mapfold.cli.main import main

sys.exit(main())
