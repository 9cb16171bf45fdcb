import sys

from corral_nb.cli import main

sys.exit(main())
