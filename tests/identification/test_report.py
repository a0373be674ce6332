import base64
import html.parser
import warnings
from xml.etree import ElementTree

import matplotlib

import surefoot as sf


def parse_report(page):
    """Return the text of `page`, and the content of its images and videos."""
    tags = []
    words = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda *tag: tags.append(tag)
    parser.handle_data = words.append
    parser.feed(page.read_text(encoding="utf-8"))
    sources = [value for _, attributes in tags for key, value in attributes if key in ("src", "href")]
    assert sources and all(source.startswith("data:") for source in sources)
    assert "script" not in dict(tags)
    return "".join(words), [base64.b64decode(source.partition(",")[2]) for source in sources]


def test_names_are_escaped_in_report_and_plots(arm_file, tmp_path):
    name = "<script>$x^$肘</script>"
    robot = tmp_path / "arm.xml"
    escaped = html.escape(name)
    robot.write_text(arm_file.read_text().replace('"elbow"', f'"{escaped}"'), encoding="utf-8")
    world = sf.make_world(robot)
    log = sf.collect(world.vary({f"damping.{name}": 0.5}), 600)
    with matplotlib.rc_context({"text.usetex": True}), warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        sf.identify(world, log, report=tmp_path / "twin.html")
    text, (plot,) = parse_report(tmp_path / "twin.html")
    assert f"damping.{name}" in text
    assert f"{name}.pos" in ElementTree.fromstring(plot).itertext()


def test_adaptation_report_has_changes_and_returns(arm_model, tmp_path):
    log = sf.collect(arm_model.world.vary(gravity=20), 600)
    task = "hand.z - 1e-4 * power"
    settings = sf.AdaptSettings(effort=0.2)
    policy = sf.adapt(arm_model, log, task, settings=settings, report=tmp_path / "adapt.html")
    text, _ = parse_report(tmp_path / "adapt.html")
    assert "gravity9.8120" in text and "Predicted in the twin" in text
    peak_torque = policy.evidence["metrics"]["after"]["peak_torque"]["max"]
    assert "Peak torque" in text and f"{peak_torque:.3g} N m" in text
    assert f"{peak_torque:.3g} N m" in str(policy)
