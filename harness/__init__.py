"""Throwaway PostgreSQL clusters, and the runners of the test suites that use them."""
