"""Readers of other trainers' checkpoints."""
