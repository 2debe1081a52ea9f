"""What Linux shows of a core on a Zynq, as files in a folder, in front of the core's Verilog.

The buffer's mapped file is the processor's cache. It stays stale, both ways, until it is synchronised.
"""

import ctypes
import errno
import os
import subprocess
from ctypes import CFUNCTYPE, c_int, c_long, c_size_t, c_uint32, c_void_p
from pathlib import Path
from types import SimpleNamespace

from kiwicha.sw.device import linux
from kiwicha.sw.dla import write_c_library

BASE, BYTES, LINE = 0xF7E0_1000, 1 << 18, 64
"""The buffer lies above 2 GiB, where a signed address would go wrong."""


class Kernel:
    def __init__(self, root, device, *, interrupt=True, base=BASE):
        self.root, self.device, self._base = root, device, base
        self._interrupt, self._unmasked, self.pending, self.interrupts = interrupt, False, False, 0
        files = {
            "sys/class/uio/uio0/name": "another\n",
            "sys/class/uio/uio3/name": "kiwicha@a0000000\n",
            "sys/class/uio/uio3/maps/map0/offset": "0x0\n",
            "sys/class/u-dma-buf/kiwicha/phys_addr": f"{base:#018x}\n",
            "sys/class/u-dma-buf/kiwicha/size": f"{BYTES}\n",
            "sys/class/u-dma-buf/kiwicha/sync_for_cpu": "",
            "sys/class/u-dma-buf/kiwicha/sync_for_device": "",
            "dev/uio3": "\0" * 4096,
            "dev/kiwicha": "U" * BYTES,
        }
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    def __getitem__(self, word):
        if not self._interrupt:
            self.device.step(200)
        return self.device.read_register(4 * word)

    def __setitem__(self, word, value):
        self.device.write_register(4 * word, value)

    def write(self, descriptor, data, offset=0):
        name = Path(f"/proc/self/fd/{descriptor}").readlink().name
        if name.startswith("sync_for_"):
            self._synchronise(name, int(data, 0))
        elif not self._interrupt:
            raise OSError(errno.EIO, "no interrupt")
        else:
            self._unmasked = data == b"\1\0\0\0"
        return len(data)

    def _synchronise(self, name, command):
        """Whole lines move, as in a cache."""
        start, size, direction = command >> 32, command & 0xFFFF_FFF0, command >> 2 & 3
        assert command & 1 and start + size <= BYTES
        start, end = start // LINE * LINE, -(-(start + size) // LINE) * LINE
        with open(self.root / "dev/kiwicha", "r+b") as cache:
            cache.seek(start)
            if name == "sync_for_cpu" and direction != 1:
                cache.write(self.device.read_memory(self._base + start, end - start))
            elif name == "sync_for_device" and direction != 2:
                self.device.write_memory(self._base + start, cache.read(end - start))

    def poll(self):
        """As in uio_pdrv_genirq, an interrupt masks itself, and stays pending until it is read."""
        if not self.pending:
            self.device.step(500)
            if self._unmasked and self.device.get_pin("irq"):
                self._unmasked, self.pending = False, True
        return self.pending

    def read(self, *arguments):
        assert self.pending, "this would block"
        self.pending, self.interrupts = False, self.interrupts + 1

    def serve_python(self, monkeypatch):
        calls = vars(os) | {"write": self.write, "pwrite": self.write, "read": self.read}
        monkeypatch.setattr(linux, "os", SimpleNamespace(**calls))
        monkeypatch.setattr(linux, "select", SimpleNamespace(select=lambda *_: [self.poll()]))
        monkeypatch.setattr(linux, "_words", lambda mapped, offset: self)
        monkeypatch.setattr(linux, "_ROOT", self.root)

    def serve_c(self):
        """The C library of `dla`, built to call this."""
        write_c_library(folder := self.root / "lib", virtual_device=False)
        flags = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fPIC"]
        shim = ["-include", Path(__file__).with_name("kernel.h"), f'-DKIWICHA_ROOT="{self.root}"']
        subprocess.run([*flags, *shim, "-c", "kiwicha_linux.c"], cwd=folder, check=True)
        sources = ["kiwicha_linux.o", *set(folder.glob("*.c")) - {folder / "kiwicha_linux.c"}, "-ldl", "-lm"]
        subprocess.run([*flags, "-shared", *sources, "-o", "library.so"], cwd=folder, check=True)

        def write(descriptor, data, length):
            try:
                return self.write(descriptor, ctypes.string_at(data, length))
            except OSError:
                return -1

        library = ctypes.CDLL(str(folder / "library.so"))
        library.callbacks = {
            "load": CFUNCTYPE(c_uint32, c_uint32)(lambda offset: self[offset // 4]),
            "store": CFUNCTYPE(None, c_uint32, c_uint32)(self.device.write_register),
            "write": CFUNCTYPE(c_long, c_int, c_void_p, c_size_t)(write),
            "poll": CFUNCTYPE(c_int)(self.poll),
            "read": CFUNCTYPE(None)(self.read),
        }
        for name, callback in library.callbacks.items():
            c_void_p.in_dll(library, f"kernel_{name}").value = ctypes.cast(callback, c_void_p).value
        return library
