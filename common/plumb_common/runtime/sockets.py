"""The listening socket of every port that a service opens."""

import socket

# How long a peer may take over one step: a handshake, its headers, its body, or reading an answer.
PEER_TIMEOUT = 10.0


def listen(host: str, port: int, timeout: float) -> socket.socket:
    """An empty host is every address. A peer that reads nothing for `timeout` is cut off."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Only Linux has it. Connections inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(timeout * 1000))
    return listener
