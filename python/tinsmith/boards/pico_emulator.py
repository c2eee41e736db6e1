"""Boots a UF2 file through the RP2040's boot ROM in rp2040py, with UART0 on standard I/O."""

from __future__ import annotations

import collections
import os
import sys
import threading

from rp2040py.device.bootrom import BOOTROM_B1
from rp2040py.device.load_flash import load_uf2
from rp2040py.simulator import Simulator

_CHIP_SELECT = 1
_FEED_NANOSECONDS = 20_000


def main(path: str) -> None:
    serial, received = os.dup(1), collections.deque[int]()
    os.dup2(2, 1)  # The emulator's own messages must stay off the serial line.
    simulator = Simulator()
    chip, uart = simulator.rp2040, simulator.rp2040.uart[0]
    chip.load_bootrom(BOOTROM_B1)
    load_uf2(path, chip)
    chip.qspi[_CHIP_SELECT].set_input_value(True)  # BOOTSEL is not pressed.
    uart.on_byte = lambda byte: os.write(serial, bytes([byte]))

    def listen() -> None:
        while data := os.read(0, 4096):
            received.extend(data)
        os._exit(0)

    def feed() -> None:
        while received and not uart.rx_fifo.full:
            uart.feed_byte(received.popleft())
        alarm.schedule(_FEED_NANOSECONDS)

    threading.Thread(target=listen, daemon=True).start()
    alarm = simulator.clock.create_alarm(feed)
    feed()
    simulator.stopped = False
    while not simulator.stopped:
        simulator._execute_batch()


if __name__ == "__main__":
    main(sys.argv[1])
