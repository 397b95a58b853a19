"""Real servers and clients for the tests, the chaos run and the benchmarks. All stay on loopback."""
