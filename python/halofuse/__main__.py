"""`python -m halofuse`, which is the `halofuse` command."""

import sys

from halofuse.cli import main

sys.exit(main())
