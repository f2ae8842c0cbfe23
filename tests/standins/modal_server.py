"""Serves the Modal stand-in's calls over gRPC, and its bytes over HTTP, from a background thread."""

import asyncio
import inspect
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from aiohttp import web
from google.protobuf.message_factory import GetMessageClass
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

SERVICE = api.DESCRIPTOR.services_by_name["ModalClient"]
ROUTER = router.DESCRIPTOR.services_by_name["TaskCommandRouter"]


class Service:
    """A call is answered by the method of its name, which returns the reply or, if it has to wait, yields replies."""

    def __init__(self, admit, groups):
        self.admit, self.groups = admit, groups

    def __mapping__(self):
        return {
            f"/{service.full_name}/{method.name}": Handler(
                partial(self._answer, method.name),
                Cardinality((method.client_streaming, method.server_streaming)),
                GetMessageClass(method.input_type),
                GetMessageClass(method.output_type),
            )
            for service in (SERVICE, ROUTER)
            for method in service.methods
        }

    async def _answer(self, name, stream):
        request = await stream.recv_message()
        self.admit(name, stream.metadata)
        method = next((getattr(group, name) for group in self.groups if hasattr(group, name)), None)
        if method is None:
            raise GRPCError(Status.UNIMPLEMENTED, f"The stand-in has no {name}")
        if inspect.isasyncgenfunction(method):
            async for reply in method(request):
                await stream.send_message(reply)
        else:
            await stream.send_message(method(request))


class HangingUpServer(Server):
    """grpclib leaves connections open when it closes, and a client would wait on one for ever."""

    def __init__(self, service):
        super().__init__([service])
        self._accepted = []

    def _protocol_factory(self):
        self._accepted.append(protocol := super()._protocol_factory())
        return protocol

    def close(self):
        super().close()
        for protocol in self._accepted:
            if hasattr(protocol, "connection"):
                protocol.connection.close()


async def serve(service, routes, port, started):
    try:
        grpc_socket, http_socket = socket.create_server(("127.0.0.1", port)), socket.create_server(("127.0.0.1", 0))
        grpc_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an ACK
        await (grpc := HangingUpServer(service)).start(sock=grpc_socket)
        (application := web.Application()).add_routes(routes)
        await (http := web.AppRunner(application, access_log=None, shutdown_timeout=0.5)).setup()
        await web.SockSite(http, http_socket).start()
    except Exception as error:
        started.set_exception(error)
        return
    stopping = asyncio.Event()
    urls = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in (grpc_socket, http_socket)]
    started.set_result((urls, partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set)))
    await stopping.wait()
    grpc.close()
    await grpc.wait_closed()
    await http.cleanup()


@contextmanager
def listening(service, routes, port):
    """Gives the gRPC and the HTTP address."""
    started = Future()
    thread = threading.Thread(target=asyncio.run, args=(serve(service, routes, port, started),), daemon=True)
    thread.start()
    urls, stop = started.result()
    try:
        yield urls
    finally:
        stop()
        thread.join()
