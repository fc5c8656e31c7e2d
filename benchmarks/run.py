"""Run the named benchmarks, or all, each in a process of its own. Keep the machine idle."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ALL = sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef measure(" in path.read_text())

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or ALL:
        print(f"\n== {name}", flush=True)
        if subprocess.call([sys.executable, FOLDER / f"{name}.py"]):
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
