"""An old name, until the tests have switched."""

import sys

from space_client.pools import prefetcher

sys.modules[__name__] = prefetcher
