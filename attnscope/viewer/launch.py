"""Starting the viewer as a process of its own."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOOPBACK = "127.0.0.1"
# The slow imports come before the address is shown, so that the first page does not wait for them.
EARLY = "altair, attnscope.comparison, attnscope.reporting.questions, matplotlib, scipy.special"
STREAMLIT = f"import {EARLY}, streamlit.web.cli as cli; cli.main()"


@contextmanager
def serving(root: Path, host: str = LOOPBACK, port: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    # The address is a flag too, since that wins over a STREAMLIT_SERVER_ADDRESS that was set for another app.
    flags = [f"--server.address={host}", "--browser.gatherUsageStats=false"]
    flags += [f"--server.port={port}"] if port else []
    flags += ["--server.allowedHosts=*"] if host not in (LOOPBACK, "localhost") else []
    script = str(Path(__file__).with_name("app.py"))
    # -P keeps the working folder, which may hold anyone's files, off the import path.
    with subprocess.Popen([sys.executable, "-P", "-c", STREAMLIT, "run", *flags, script, "--", str(root)]) as server:
        before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        try:
            yield server
        finally:
            server.terminate()
            signal.signal(signal.SIGTERM, before)
