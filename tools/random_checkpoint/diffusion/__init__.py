"""Diffusion models, whose goldens hold whole generations."""
