"""Virtual environments in which pip really installs packages, with no index."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

# What an editable install puts in site-packages: a folder for `sys.path`, or a finder of its own, as setuptools may.
FINDER = """
import importlib.machinery, sys
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.machinery.PathFinder.find_spec(name, [{folder!r}]) if name == {name!r} else None
sys.meta_path.append(Finder)
"""


class Environment:
    """It sees evalfleet and its dependencies where the tests have them."""

    def __init__(self, folder: Path):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.evalfleet = [self.python, "-P", "-m", "evalfleet"]  # like the command, it does not import from here
        [site] = folder.glob("lib/*/site-packages")
        (site / "tests.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")

    def install(self, name, files, version="1.0"):
        info, wheel = f"{name}-{version}.dist-info", self.folder / f"{name}-{version}-py3-none-any.whl"
        files = files | {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
            archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))
        flags = ["--quiet", "--no-index", "--no-deps", "--force-reinstall", "--disable-pip-version-check"]
        command = [sys.executable, "-m", "pip", "--python", self.python, "install", *flags, wheel]
        subprocess.run(command, check=True, env=os.environ | {"PIP_CONFIG_FILE": os.devnull})

    def install_editable(self, name, folder, by_finder=False):
        finder = {f"{name}.pth": f"import _{name}\n", f"_{name}.py": FINDER.format(name=name, folder=str(folder))}
        self.install(name, finder if by_finder else {f"{name}.pth": f"{folder}\n"})
