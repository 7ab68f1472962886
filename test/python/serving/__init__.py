"""The vLLM plugin, against the official package. scripts/test-vllm.sh runs these in CI."""
