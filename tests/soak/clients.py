"""A client with good and bad manners."""

import io
import socket
import struct
import time

from catalogue import NONCE

from serving import PATIENCE, Answer

PAUSE = 0.003
SIP = 200


def message(request, nonce, tenant=""):
    body = request.body.replace(NONCE.encode(), nonce.encode())
    head = f"POST {request.path} HTTP/1.1\r\nHost: localhost\r\nX-Tenant-Id: {tenant}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Sips(io.RawIOBase):
    """Stands for a socket, and reads it a little at a time."""

    def __init__(self, connection):
        self.connection = connection

    def makefile(self, _mode):
        return io.BufferedReader(self)

    def readable(self):
        return True

    def readinto(self, buffer):
        time.sleep(PAUSE)
        return self.connection.recv_into(buffer[:SIP])


class Client:
    """Each manner sends a message, and returns the answer if it waits for all of it."""

    def __init__(self, server, random):
        self.server = server
        self.random = random
        self.kept = server.connect()

    def close(self):
        self.kept.close()

    def keep_alive(self, data):
        self.kept.sendall(data)
        return Answer.from_socket(self.kept)

    def connect_anew(self, data):
        self.kept.close()
        self.kept = self.server.connect()
        return self.keep_alive(data)

    def read_slowly(self, data):
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.settimeout(PATIENCE)
            connection.connect(self.server.address)
            connection.sendall(data)
            return Answer.from_socket(Sips(connection))

    def send_slowly(self, data):
        cut = self.random.randrange(len(data))
        self.kept.sendall(data[:cut])
        time.sleep(PAUSE)
        return self.keep_alive(data[cut:])

    def leave_while_sending(self, data):
        self._leave(data[: self.random.randrange(len(data))], lambda connection: None)

    def leave_while_waiting(self, data):
        self._leave(data, lambda connection: time.sleep(self.random.uniform(0, 4 * PAUSE)))

    def leave_while_reading(self, data):
        self._leave(data, lambda connection: connection.recv(SIP))

    def _leave(self, data, linger):
        with self.server.connect() as connection:
            connection.sendall(data)
            linger(connection)
            if self.random.random() < 0.5:  # A reset, in place of an orderly close.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


MANNERS = {
    Client.keep_alive: 70,
    Client.connect_anew: 10,
    Client.read_slowly: 3,
    Client.send_slowly: 3,
    Client.leave_while_sending: 2,
    Client.leave_while_waiting: 6,
    Client.leave_while_reading: 6,
}
