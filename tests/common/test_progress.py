import time

from surefoot.common import progress


def read_statuses(capsys):
    return [line.split(maxsplit=1)[1] for line in capsys.readouterr().err.splitlines()]


def test_redirected_progress_is_rate_limited(capsys):
    with progress.show_progress(True) as update_progress:
        for count in range(1, 101):
            update_progress(count / 100, f"{count} jobs")
    assert read_statuses(capsys) == ["1% 1 jobs", "100% 100 jobs"]


def test_status_repeats_during_a_long_job(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL", 0)
    monkeypatch.setattr(progress, "HEARTBEAT_INTERVAL", 0.01)
    deadline = time.monotonic() + 30
    output = ""
    with progress.show_progress(True) as update_progress:
        update_progress(0, "0 of 1 models")
        while output.count("0 of 1 models") < 3 and time.monotonic() < deadline:
            time.sleep(0.05)
            output += capsys.readouterr().err
    assert output.count("0 of 1 models") >= 3
