"""Adapters for RL frameworks. Each module imports its framework, so import only yours."""
