"""Unity scenes as Gymnasium and PettingZoo environments. Only `sb3` imports PyTorch."""
