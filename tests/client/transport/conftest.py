from tests.support.interfaces import address, connect, directly, door, other, sdk, shared_cluster, space  # noqa: F401
