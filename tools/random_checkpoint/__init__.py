"""Random checkpoints and their golden logits; make_checkpoint.py is the command."""
