#!/usr/bin/env python3
"""Prints the course's broker as it is at the end of STEP."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

FINISHED = Path(__file__).with_name("broker.rs")
MARK = re.compile(r"( *)// Step (\d)\b")


def lines_at(step: int) -> Iterator[str]:
    """Leaves out each item that is marked with a later step. It relies on rustfmt's indentation."""
    lines = iter(FINISHED.read_text().splitlines())
    for line in lines:
        mark = MARK.match(line)
        if mark and int(mark[2]) > step:
            last_line = re.compile(mark[1] + r"(?![ /]).*(?<=[;,}])")
            next(filter(last_line.fullmatch, lines))
        else:
            yield line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", type=int, choices=range(1, 9), metavar="STEP")
    source = "\n".join(lines_at(parser.parse_args().step))
    print("#![allow(unused)] // Some names are used only in later steps.")
    print(re.sub(r"\n{3,}", "\n\n", source).rstrip())
