"""Network modules and PyTorch utilities that the trainers share."""
