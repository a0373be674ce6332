"""The HTML page of a policy's margins."""

import base64
import re
from dataclasses import replace

import imageio.v2 as imageio
import numpy as np

from surefoot.margins.report import write_report


def test_page_has_plot_and_decodable_videos_and_escapes_names(lift_result, tmp_path):
    result = replace(lift_result, margins={"payload": lift_result.margins["payload"]}, real_robot=None)
    result = replace(result, ranges={"payload": result.ranges["payload"]})
    assert write_report(tmp_path / "margins.html", result, force=False) is None
    page = (tmp_path / "margins.html").read_text()
    assert "<i>" not in page
    assert "&lt;i&gt;lift $x^{$" in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)"', page))

    (plot,) = map(base64.b64decode, re.findall(r'svg\+xml;base64,([^"]+)', page))
    assert b"payload (kg)" in plot
    _, failure_video = map(base64.b64decode, re.findall(r'video/mp4;base64,([^"]+)', page))
    frames = np.array(imageio.mimread(failure_video, format="mp4"), dtype=float)
    assert len(frames) > 60
    assert np.abs(frames[-1] - frames[0]).mean() > 1
