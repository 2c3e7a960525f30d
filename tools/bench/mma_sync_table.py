"""Prints a table with which Hopper runs what sm_80 would, so that it can stand in for that arch."""

import json
from pathlib import Path

TABLES = Path(__file__).resolve().parents[2] / "cache/tuning"
WITH_WGMMA = ("hopper", "swap_ab", "mla")


def main() -> None:
    rules = [
        rule
        for name in ("sm_80.json", "default.json")
        for rule in json.loads((TABLES / name).read_text())["rules"]
        if rule["variant"] not in WITH_WGMMA
    ]
    print(json.dumps({"format": 1, "target": {"arch": "sm_90"}, "rules": rules}))


if __name__ == "__main__":
    main()
