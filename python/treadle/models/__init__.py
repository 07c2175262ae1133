"""Only `cache` is here, under the name that it has in mlx-lm."""
