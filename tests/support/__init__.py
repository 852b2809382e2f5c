"""Real servers and real proxies on loopback, for the tests and the benchmarks."""
