"""The other end of `serve`, for a controller in Python."""

import contextlib
from collections.abc import Callable
from os import PathLike
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import checks
from flapenv.serving.messages import Kind, encode
from flapenv.serving.ports import open_port

HELLO_S = 0.25  # of silence, after which it says hello again


def connect(
    controller: Callable[[NDArray[np.float32]], ArrayLike],
    *,
    host: str | None = None,
    port: int | None = None,
    serial: str | PathLike[str] | None = None,
    baud: int | None = None,
    timeout: float = 60.0,
) -> int:
    """Answer a server with `controller(observation)` until its flight ends, and count the answers.

    The address is as for `serve`. Of the observations that are waiting it answers only the newest.
    It gives up after `timeout` seconds of silence.
    """
    patience, count, answered, answer = checks.positive("timeout", timeout), 0, -1, b""
    with contextlib.closing(open_port(host, port, serial, baud, listen=False)) as link:
        link.send(encode(Kind.HELLO))
        heard = said = perf_counter()
        while perf_counter() - heard < patience:
            newest, wait = None, HELLO_S
            while messages := link.receive(wait):
                for message in filter(None, messages):
                    if message.kind == Kind.END and count:
                        return count
                    if message.kind == Kind.OBSERVATION and message.sequence >= answered:
                        newest = (
                            newest if newest and newest.sequence > message.sequence else message
                        )
                wait = 0.0
            if newest is None:
                if perf_counter() - max(heard, said) >= HELLO_S:
                    link.send(encode(Kind.HELLO))
                    said = perf_counter()
                continue
            if newest.sequence > answered:  # or else the last answer was lost
                began, action = perf_counter(), controller(newest.values.copy())
                busy_us = round(1e6 * (perf_counter() - began))
                answer = encode(Kind.COMMAND, newest.sequence, newest.time_us, busy_us, action)
                answered, count = newest.sequence, count + 1
            link.send(answer)
            heard = perf_counter()
    raise TimeoutError(f"the server at {link.address} was silent for {patience:g} s")
