"""What carries the messages: UDP or a serial port. Neither ever blocks or fails in flight."""

import contextlib
import os
import select
import socket
import time
from typing import Any, Protocol

from flapenv import checks
from flapenv.serving.messages import MAX_VALUES, Kind, Message, Stream, decode, size

LOOPBACK, PORT, BAUD = "127.0.0.1", 9870, 921_600
_MOST_BYTES = size(MAX_VALUES) + 1
_UNPLUGGED_S = 0.01  # between looks at a serial port whose other end has gone


class Port(Protocol):
    address: str

    def receive(self, seconds: float) -> list[Message | None]:
        """What comes first within this time. None stands for a malformed message."""

    def send(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Udp:
    """A server's peer is whoever first says hello. Anyone else's messages count as malformed."""

    def __init__(self, host: str, port: int, listen: bool) -> None:
        place = (host, checks.whole("port", port, 0 if listen else 1, 65_535))
        if not host:  # which a socket would take as every network
            raise ValueError("host is empty: give an address, such as 127.0.0.1")
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        try:
            self._socket.bind(place) if listen else self._socket.connect(place)
        except OSError as error:
            self.close()
            raise OSError(f"cannot use UDP port {port} of {host}: {error.strerror}") from None
        self._peer: Any = None if listen else self._socket.getpeername()
        self.address = "{}:{}".format(*self._peer or self._socket.getsockname())

    def receive(self, seconds: float) -> list[Message | None]:
        if not select.select([self._socket], [], [], seconds)[0]:
            return []
        try:
            data, sender = self._socket.recvfrom(_MOST_BYTES)
        except OSError:  # nobody listened to an earlier message
            return []
        message = decode(data)
        if self._peer is None and message and message.kind == Kind.HELLO:
            self._peer = sender
        return [message if sender == self._peer else None]

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendto(data, self._peer)

    def close(self) -> None:
        self._socket.close()


class Serial:
    """Eight bits, no parity, one stop bit and no flow control."""

    def __init__(self, path: str | os.PathLike[str], baud: int, most_values: int) -> None:
        import termios
        import tty

        rates = [name[1:] for name in dir(termios) if name[0] == "B" and name[1:].isdigit()]
        speed = getattr(termios, "B" + checks.one_of("baud", str(baud), sorted(rates, key=int)[1:]))
        self.address, self._stream = os.fspath(path), Stream(most_values)
        self._file = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        if not os.isatty(self._file):
            self.close()
            raise ValueError(f"{path} is not a serial port")
        tty.setraw(self._file, termios.TCSANOW)
        settings = termios.tcgetattr(self._file)
        settings[tty.CFLAG] &= ~(termios.CSTOPB | termios.CRTSCTS)
        settings[tty.CFLAG] |= termios.CLOCAL | termios.CREAD
        settings[tty.IFLAG], settings[tty.ISPEED], settings[tty.OSPEED] = 0, speed, speed
        termios.tcsetattr(self._file, termios.TCSANOW, settings)

    def receive(self, seconds: float) -> list[Message | None]:
        if not select.select([self._file], [], [], seconds)[0]:
            return []
        with contextlib.suppress(OSError):
            if data := os.read(self._file, _MOST_BYTES):
                return self._stream.feed(data)
        time.sleep(min(seconds, _UNPLUGGED_S))
        return []

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # what does not fit is lost, as on a radio
            os.write(self._file, data)

    def close(self) -> None:
        os.close(self._file)


def open_port(
    host: str | None,
    port: int | None,
    serial: str | os.PathLike[str] | None,
    baud: int | None,
    *,
    listen: bool,
    most_values: int = MAX_VALUES,
) -> Port:
    if serial is None:
        if baud is not None:
            raise ValueError("baud needs a serial port")
        return Udp(LOOPBACK if host is None else host, PORT if port is None else port, listen)
    if (host, port) != (None, None):
        raise ValueError("give a serial port, or a UDP host and port, but not both")
    return Serial(serial, BAUD if baud is None else baud, most_values)
