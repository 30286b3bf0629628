"""Every page, endpoint and command, timed through a real `kvdash up` on a small and a large installation."""

import benchmarks.fleet  # noqa: F401  Its simulated hosts are the tests', which it puts on the path.
