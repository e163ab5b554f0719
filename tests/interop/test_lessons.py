"""Each lesson prints what its page says that it prints."""

import re
import subprocess
import sys

import pytest

from lib.brokers import ROOT

LESSONS = ROOT / "docs/lessons"


@pytest.mark.parametrize("lesson", sorted(path.name for path in LESSONS.glob("*.py")))
def test_a_lesson_prints_what_the_page_shows(broker, lesson):
    shown = dict(re.findall(r"^\$ python (\S+)\n(.*?)^```", (LESSONS / "README.md").read_text(), re.M | re.S))
    command = [sys.executable, LESSONS / lesson, broker.url, broker.http_url]
    assert subprocess.check_output(command, text=True) == shown[lesson]
