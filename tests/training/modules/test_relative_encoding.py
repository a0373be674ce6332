import torch

import surefoot as sf
from surefoot.training.modules.relative_encoding import RelativeEncoding, render_anchor_images


def encode_relative(latents):
    """Return the encoding of `latents` relative to the first 10 of them."""
    encoding = RelativeEncoding(10, latents.shape[1])
    encoding.update_anchors(lambda indices: latents[indices], torch.arange(10), num_updates=0)
    return encoding(latents)


def test_encoding_is_invariant_to_rotation_scale_and_shift():
    generator = torch.Generator().manual_seed(0)
    latents = torch.randn(30, 8, generator=generator)
    rotation, _ = torch.linalg.qr(torch.randn(8, 8, generator=generator))
    torch.testing.assert_close(encode_relative(latents), encode_relative(3 * latents @ rotation + 1))
    torch.testing.assert_close(encode_relative(latents).diagonal(), torch.ones(10))


def test_anchor_states_do_not_depend_on_rules():
    world = sf.make_world("car-racing")
    images = render_anchor_images(world, 16)
    assert torch.equal(images, render_anchor_images(world.vary(rules="slow"), 16))
    assert len(images.flatten(1).unique(dim=0)) == 16
