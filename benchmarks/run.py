"""Run the named benchmarks, or all, each in a process of its own. Keep the machine idle."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ALL = sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef measure(" in path.read_text())

if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or ALL:
        print(f"\n== {name}", flush=True)
        with subprocess.Popen([sys.executable, FOLDER / f"{name}.py"]) as child:
            _, status, usage = os.wait4(child.pid, 0)
        print(f"peak memory: {usage.ru_maxrss / 1024:.0f} MB")
        failed += [name] * bool(status)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
