"""The tutorial works as it is written: its files are saved, its commands are run, and they print what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
DIVIDER = "-- end of block --"


def script_and_outputs():
    """Returns one shell script for the whole page, and the lines that each block of commands should print."""
    script, outputs = ["set -e", "exec 2>&1"], []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE):
        if language == "sh":
            script += [re.sub(r"(?m)^(.*?) +# exits (\d)$", r"code=0; \1 || code=$?; test $code = \2", text)]
            script += [f"echo '{DIVIDER}'"]
            outputs.append([])
        elif language == "text":
            outputs[-1] += filter(None, text.splitlines())
        else:
            name = re.match(r"# (\S+)\n", text)[1]
            script.append(f"cat > {name} <<'END'\n{text}END")
    return "\n".join(script), outputs


def test_the_tutorial_can_be_followed(tmp_path):
    script, expected = script_and_outputs()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
    printed = done.stdout.split(DIVIDER)[:-1]
    for lines, output in zip(expected, printed, strict=True):
        assert [line for line in lines if line not in output] == [], output
    assert (tmp_path / "evals/regressions.jsonl").read_text().count("\n") == 2
    assert "It is Canberra!" in (tmp_path / "evals/variants.html").read_text()
    assert "Gate: fail" in (tmp_path / "evals/summary.md").read_text()
