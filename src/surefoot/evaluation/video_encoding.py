"""Encoding of RGB frames as GIF or MP4 files."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image


def write_mp4(path: Path, frames: Iterator[np.ndarray], frame_seconds: float) -> None:
    """Encode uint8 `frames` (height, width, 3) with ffmpeg."""
    images = np.stack(list(frames))
    _, height, width, _ = images.shape
    input_options = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {1 / frame_seconds} -i -"
    # Every player supports yuv420p, which needs an even width and height.
    output_options = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p"
    options = [*input_options.split(), *output_options.split()]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *options, f"file:{path}"]
    process = subprocess.run(command, input=images.tobytes(), capture_output=True)
    if process.returncode or process.stderr:
        cause = process.stderr.decode(errors="replace") or process.returncode
        raise OSError(f"ffmpeg could not write the video: {cause}")


def write_gif(path: Path, frames: Iterator[np.ndarray], frame_seconds: float) -> None:
    """Encode uint8 `frames` with one palette and no dithering, so that only changed pixels are stored."""
    first_image = Image.fromarray(next(frames)).quantize(255, dither=Image.Dither.NONE)
    other_images = [
        Image.fromarray(frame).quantize(palette=first_image, dither=Image.Dither.NONE) for frame in frames
    ]
    first_image.save(
        path, save_all=True, append_images=other_images, duration=1000 * frame_seconds, loop=0, optimize=True
    )


WRITER_BY_SUFFIX = {".mp4": write_mp4, ".gif": write_gif}
