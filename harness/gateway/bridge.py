"""The gateway's client inside the sandbox. It runs on a minimal Python, and may import only `_socket` and `sys`.

`open UNIX_SOCKET PORT` listens on the sandbox's loopback interface and passes that socket to the gateway, so that no
relay process has to keep running. `tool PORT NAME ARGUMENT...` calls a host tool.
"""

import _socket
import sys

LOOPBACK_ADDRESS = "127.0.0.1"
LISTEN_BACKLOG = 512
DESCRIPTOR_SIZE_BYTES = 4
RECEIVE_BUFFER_BYTES = 64 * 1024


def send_listener_to_gateway(unix_socket_path: str, port: int) -> int:
    """Listen on `port`, and send the listener over `unix_socket_path`. Return 0 if the gateway acknowledges it."""
    listener = _socket.socket()
    listener.bind((LOOPBACK_ADDRESS, port))
    listener.listen(LISTEN_BACKLOG)

    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(unix_socket_path)
    descriptor = listener.fileno().to_bytes(DESCRIPTOR_SIZE_BYTES, sys.byteorder)
    connection.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
    return 0 if connection.recv(1) else 1


def call_host_tool(port: int, name: str, arguments: list[str]) -> int:
    """Call the host tool `name`, print its output, and return its exit code. host_tools.py describes the format."""
    # Agents' shells leave stdin open, so it is read only if an argument is "-".
    stdin = sys.stdin.buffer.read() if "-" in arguments else b""
    encoded_arguments = [argument.encode(sys.getfilesystemencoding(), "surrogateescape") for argument in arguments]
    request_body = b"\0".join([b"%d" % len(arguments), *encoded_arguments, stdin])
    request_head = b"POST /tools/%s HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % (name.encode(), len(request_body))

    connection = _socket.socket()
    connection.connect((LOOPBACK_ADDRESS, port))
    connection.sendall(request_head + request_body)
    chunks = []
    while chunk := connection.recv(RECEIVE_BUFFER_BYTES):
        chunks.append(chunk)

    response_head, _, response_body = b"".join(chunks).partition(b"\r\n\r\n")
    if response_head.split()[1:2] != [b"200"]:
        sys.stderr.buffer.write(response_body + b"\n")
        return 1

    summary_line, _, output = response_body.partition(b"\n")
    exit_code, stdout_length = map(int, summary_line.split())
    sys.stdout.buffer.write(output[:stdout_length])
    sys.stderr.buffer.write(output[stdout_length:])
    return exit_code


if __name__ == "__main__":
    if sys.argv[1] == "open":
        sys.exit(send_listener_to_gateway(sys.argv[2], int(sys.argv[3])))
    sys.exit(call_host_tool(int(sys.argv[2]), sys.argv[3], sys.argv[4:]))
