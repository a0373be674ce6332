"""Import of other trainers' policies: their descriptions, and the world and specs that follow from them."""
