"""Zero-shot stitching: one agent's encoder is connected to another's controller by an affine map."""
