"""The stages around an actor: observation history, latent readout and joint targets."""
