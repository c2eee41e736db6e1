"""Installed outside the checkout, from a wheel and from a git URL."""

import shutil
import site
import sysconfig
from pathlib import Path

import pytest

from support import checks, needs

PARTS = ("python", "codegen", "templates", "runtime_c", "boards")


@needs.program("git")
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_copy_verifies_on_the_cortex_m4(cnn, tmp_path, form):
    source = tmp_path / "source"
    for name in PARTS:
        shutil.copytree(
            needs.ROOT / name,
            source / name,
            ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(needs.ROOT / name, source)
    if form == "wheel":
        checks.python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit -m test",
        ):
            checks.run("git", *command.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    checks.python("-m", "venv", "--without-pip", environment := tmp_path / "env")
    checks.python(
        "-m", "pip", "--python", environment / "bin/python", "install", "--no-deps", package
    )
    shutil.rmtree(source)
    # The dependencies are borrowed. That does not activate the checkout's editable install.
    library = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (library / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert str(library) in checks.run(
        environment / "bin/python", "-c", "import tinsmith; print(tinsmith.__file__)", cwd=tmp_path
    )
    assert "bit for bit" in checks.run(
        environment / "bin/tinsmith", "verify", cnn, "--board", "nucleo-f446re", cwd=tmp_path
    )
    checks.run(
        environment / "bin/tinsmith",
        "compile",
        cnn,
        "--board",
        "pico",
        "--format",
        "firmware",
        "--report",
        "r.html",
        cwd=tmp_path,
    )
