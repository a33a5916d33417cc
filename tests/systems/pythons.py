"""Another system's Python, with Rushlight's wheel for it."""

import subprocess

from support import BUILD, ROOT

CROSS = BUILD / "cross"
TOOLS = CROSS / "venv/bin/python"
DEMO = ROOT / "tests/systems/demo_by_wheel.py"


def zig():
    return next(CROSS.glob("venv/lib/*/site-packages/ziglang/zig"))


def wheel_for(tag):
    [wheel] = (BUILD / "wheels").glob(f"*-{tag}.whl")
    return wheel


def installed(platform, tag, triple, folder, *libraries):
    """The folders of the interpreter and of the packages."""
    python, packages = CROSS / f"python-{platform}", folder / "packages"
    fetch = TOOLS, ROOT / "scripts/fetch-conda", python, platform, "python 3.11.*", *libraries
    subprocess.run(fetch, check=True)
    install = (
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--target",
        packages,
        wheel_for(tag),
        "numpy==2.4.6",
    )
    subprocess.run(
        [TOOLS, *install, "--python-platform", triple, "--python-version", "3.11"], check=True
    )
    return python, packages
