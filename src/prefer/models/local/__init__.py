"""Hugging Face models that run in this process. Importing ``backend`` or ``hub`` does not import torch."""
