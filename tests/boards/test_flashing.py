"""Flashing onto a folder, through the real pyOCD, and through the real ssh."""

import os
import shutil
import subprocess
import sys
import types
from dataclasses import replace

import pytest

import tinsmith
from support import checks, needs
from tinsmith.boards import drives, firmware, probes
from tinsmith.boards.connect import emulated
from tinsmith.boards.device import Device
from tinsmith.verification import verify


def drive(folder, board_id="RPI-RP2"):
    folder.mkdir()
    (folder / "INFO_UF2.TXT").write_text(f"UF2 Bootloader v3.0\nBoard-ID: {board_id}\n")
    return folder


def test_a_drive_takes_the_firmware(cnn, tmp_path):
    options = ("flash", cnn, "--board", "pico", "--drive", drive(tmp_path / "d"))
    assert "Would copy net.uf2" in checks.cli(*options, "--dry-run").stdout
    assert not (tmp_path / "d/net.uf2").exists()
    checks.cli(*options)
    assert (tmp_path / "d/net.uf2").read_bytes() == firmware.link(
        tinsmith.compile(cnn, board="pico")
    ).files["net.uf2"]


def test_the_wrong_drive_a_full_one_and_several(cnn, tmp_path, monkeypatch):
    options = ("flash", cnn, "--board", "pico")
    assert (
        "not the drive"
        in checks.cli(*options, "--drive", drive(tmp_path / "other", "RP2350"), status=2).stderr
    )
    monkeypatch.setattr(drives, "_MOUNTS", [(tmp_path, "*")])
    drive(tmp_path / "a"), drive(tmp_path / "b")
    assert "--drive" in checks.cli(*options, status=2).stderr
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=100))
    assert "No space" in checks.cli(*options, "--drive", tmp_path / "a", status=2).stderr
    assert not list(tmp_path.rglob("*.uf2"))


@needs.package("pyocd")
@needs.program("qemu-system-arm")
def test_pyocd_writes_an_image_that_boots(cnn, monkeypatch):
    from support.probe import Chip, Probe

    chip, other = Chip(), Chip(cpuid=0x410FC241)
    monkeypatch.setattr(
        probes, "find_probes", lambda name: [Probe({"right": chip, "wrong": other}[name])]
    )
    assert (
        "not that of"
        in checks.cli("flash", cnn, "--board", "microbit", "--probe", "wrong", status=2).stderr
    )
    assert set(other.flash) == {0x55}
    checks.cli("flash", cnn, "--board", "microbit", "--probe", "right")
    built = tinsmith.compile(cnn, board="microbit")
    read_back = replace(firmware.link(built), image=chip.flash)
    assert verify(
        built, inner=False, load=lambda built: Device(built, emulated(read_back), 60)
    ).passed


@pytest.fixture
def pi(tmp_path, monkeypatch):
    """The real ssh and scp, reading a settings file that knows only the server on loopback."""
    with subprocess.Popen(
        [sys.executable, "-P", needs.ROOT / "tests/support/ssh_server.py", tmp_path],
        stdout=subprocess.PIPE,
    ) as server:
        (tmp_path / "settings").write_text(
            f"HostName 127.0.0.1\nPort {int(server.stdout.readline())}\nIdentityFile "
            f"{tmp_path}/key\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {tmp_path}/known_hosts\nStrictHostKeyChecking yes\nBatchMode yes\n"
        )
        (folder := tmp_path / "bin").mkdir()
        for name in ("ssh", "scp"):
            (folder / name).write_text(
                f'#!/bin/sh\nexec {shutil.which(name)} -F {tmp_path}/settings "$@"\n'
            )
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        yield tmp_path
        server.kill()


@needs.package("asyncssh")
@needs.program("ssh", "scp", "qemu-aarch64")
def test_ssh_replaces_the_program_only_when_the_new_one_is_whole(cnn, pi):
    options = (cnn, "--board", "pi4", "--host", "pi@board")
    assert checks.cli_json("flash", *options)["verify"]["passed"]
    (pi / "drop").touch()
    assert "unchanged" in checks.cli("flash", *options, "--fetch", "logits", status=2).stderr
    assert checks.cli_json("verify", *options)["passed"]
    (pi / "known_hosts").write_text("")
    assert "Host key" in checks.cli("flash", *options, status=2).stderr


@pytest.mark.parametrize("host", ["-oProxyCommand=true", "a b", "a;b", "$(id)@b"])
def test_a_host_is_never_a_command(cnn, host):
    assert (
        "is not a host"
        in checks.cli(
            "flash", cnn, "--board", "pi4", f"--host={host}", "--dry-run", status=2
        ).stderr
    )
