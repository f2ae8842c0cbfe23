"""The Modal stand-in's command router, which the client reaches at an address of its own to run a further process."""

import asyncio
from contextlib import suppress

from grpclib import GRPCError, Status
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

from tests.standins.modal_sandboxes import TICK_S, in_background

ROUTER_TOKEN = "e30.e30.unsigned"


class Exec:
    def __init__(self, process):
        self.process, self.output, self.written = process, bytearray(), 0
        self.reader = in_background(self._read)

    def _read(self):
        with self.process.stdout as pipe:
            while chunk := pipe.read1():
                self.output += chunk


class ExecCalls:
    def __init__(self, modal):
        self.modal, self.execs = modal, {}

    def TaskGetCommandRouterAccess(self, request):
        return api.TaskGetCommandRouterAccessResponse(url=self.modal.url, jwt=ROUTER_TOKEN)

    def TaskExecStart(self, request):
        sandbox = self.modal.find(self.modal.sandboxes, request.task_id.replace("ta-", "sb-"))
        if sandbox.state != "ready":
            raise GRPCError(Status.NOT_FOUND, "The task is not running")
        self.execs[request.exec_id] = Exec(sandbox.execute(request.command_args))
        return router.TaskExecStartResponse()

    def TaskExecStdinWrite(self, request):
        """The offset lets a client repeat a write."""
        started = self.execs[request.exec_id]
        if request.offset > started.written:
            raise GRPCError(Status.FAILED_PRECONDITION, "The offset is past what was written")
        started.written += len(new := request.data[started.written - request.offset :])
        with suppress(OSError, ValueError):
            started.process.stdin.write(new)
            started.process.stdin.close() if request.eof else started.process.stdin.flush()
        return router.TaskExecStdinWriteResponse()

    async def TaskExecStdioRead(self, request):
        started, sent = self.execs[request.exec_id], request.offset
        while True:
            ended = not started.reader.is_alive()  # read before the output, so that its last bytes are not missed
            if data := bytes(started.output[sent:]):
                sent += len(data)
                yield router.TaskExecStdioReadResponse(data=data)
            if ended:
                return
            await asyncio.sleep(TICK_S)

    async def TaskExecWait(self, request):
        while (code := self.execs[request.exec_id].process.poll()) is None:
            await asyncio.sleep(TICK_S)
        yield router.TaskExecWaitResponse(code=code) if code >= 0 else router.TaskExecWaitResponse(signal=-code)
