"""python run.py [COMMAND] --config FILE [--config.a.b=VALUE ...] [--workdir DIR]"""

import sys

from lupi_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
