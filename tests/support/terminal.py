"""Runs a program in a pseudo-terminal."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time


class Terminal:
    def __init__(self, command, rows=24, columns=200):
        self.screen, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = subprocess.Popen(
            command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={"TERM": "xterm"},  # No locale, as in a container.
            start_new_session=True,
            preexec_fn=self.take_control,
        )
        os.close(theirs)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    @staticmethod
    def take_control():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def until(self, pattern):
        seen = b""
        while not re.search(pattern.encode(), seen):
            assert select.select([self.screen], [], [], 30)[0], seen[-500:]
            seen += os.read(self.screen, 1 << 16)
        return seen.decode()

    def editing(self):
        return not termios.tcgetattr(self.screen)[3] & termios.ICANON

    def prompt(self):
        """Everything up to the next prompt, once the editor is waiting for keys."""
        seen = self.until(r"\n>> $")
        deadline = time.monotonic() + 30
        while not self.editing():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return seen

    def ask(self, keys):
        self.type(keys + "\r")
        return self.prompt()
