"""Plays AMQP 0-9-1 transcripts against a broker on 127.0.0.1."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .play import Player
from .transcript import Step, load, rewrite


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/conformance", description=__doc__)
    parser.add_argument("what", nargs="*", help="case files, directories or case names (default: all of cases/)")
    parser.add_argument("--port", type=int, default=5672)
    parser.add_argument("--jobs", type=int, default=6, help="cases played at once")
    parser.add_argument("--timeout", type=float, default=5, help="seconds to wait for an expected line")
    parser.add_argument("--record", action="store_true", help="rewrite the expected lines from the broker's answers")
    args = parser.parse_args()
    wanted = {word for word in args.what if not Path(word).exists()}
    roots = [Path(word) for word in args.what if word not in wanted] or [Path(__file__).resolve().parents[1] / "cases"]
    files = [path for root in roots for path in (sorted(root.glob("*.amqp")) if root.is_dir() else [root])]
    cases = [case for path in files for case in load(path) if not wanted or case.name in wanted]
    if (unknown := wanted - {case.name for case in cases}) or not cases:
        parser.error(f"no such case or file: {' '.join(sorted(unknown) or args.what)}")
    failed = 0
    recorded: dict[Path, list[tuple[Step, list[str]]]] = {}
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda case: Player(args.port, args.timeout, args.record).run(case), cases)
        for case, (failure, answers) in zip(cases, results, strict=True):
            if failure:
                failed += 1
                print(failure, flush=True)
            elif args.record:
                recorded.setdefault(case.path, []).extend((step, answers[step.at]) for step in case.steps)
    for path, steps in recorded.items():
        rewrite(path, steps)
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
