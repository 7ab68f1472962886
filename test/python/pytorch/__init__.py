"""Tests of qgemm.torch."""
