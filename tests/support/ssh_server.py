"""python ssh_server.py FOLDER: an ssh server on loopback that stands for a Raspberry Pi.

It prints its port. FOLDER holds its keys, and `home`, where commands run. The program that is
flashed runs under QEMU. While FOLDER/drop exists, a copy is cut off midway.
"""

import asyncio
import sys
from pathlib import Path

import asyncssh

FOLDER = Path(sys.argv[1])


class Files(asyncssh.SFTPServer):
    def __init__(self, channel):
        super().__init__(channel, chroot=bytes(FOLDER / "home"))

    def write(self, file, offset, data):
        if (FOLDER / "drop").exists():
            self.connection.abort()
        return super().write(file, offset, data)


async def serve(process):
    command = process.command.replace("uname -m", "echo aarch64").replace(
        "exec ", "exec qemu-aarch64 "
    )
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_shell(
        command, cwd=FOLDER / "home", stdin=pipe, stdout=pipe
    )
    await process.redirect(stdin=child.stdin)
    while data := await child.stdout.read(65536):
        process.stdout.write(data)
    process.exit(await child.wait())


async def main():
    host, client = (asyncssh.generate_private_key("ssh-ed25519") for _ in "ab")
    client.write_private_key(FOLDER / "key")
    client.write_public_key(FOLDER / "key.pub")
    (FOLDER / "key").chmod(0o600)
    (FOLDER / "home").mkdir()
    server = await asyncssh.listen(
        "127.0.0.1", 0, server_host_keys=[host], authorized_client_keys=str(FOLDER / "key.pub"),
        process_factory=serve, sftp_factory=Files, allow_scp=True, encoding=None,
    )  # fmt: skip
    (FOLDER / "known_hosts").write_text(
        f"[127.0.0.1]:{server.get_port()} {host.export_public_key().decode()}"
    )
    print(server.get_port(), flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
