"""Tests of compiling, caching, calling, tuning and embedding."""
