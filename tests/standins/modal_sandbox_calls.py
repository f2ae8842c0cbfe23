"""The Modal stand-in's calls that create, find, watch and end Sandboxes."""

import asyncio
import time

from grpclib import GRPCError, Status
from modal_proto import api_pb2 as api

from tests.standins.modal_billing import GPUS, card
from tests.standins.modal_images import BUILT
from tests.standins.modal_sandboxes import TICK_S, Sandbox

PAGE_SIZE = 2  # small, so that every sweep has to turn pages
RESULTS = {"exited": "SUCCESS", "failed": "FAILURE", "timeout": "TIMEOUT", "memory_limit": "KERNEL_OOM_KILL"}


def result(sandbox):
    """None while it lives: the client takes even an empty result as the end."""
    if sandbox.state != "terminated":
        return None
    status = f"GENERIC_STATUS_{RESULTS.get(sandbox.reason, 'TERMINATED')}"
    return api.GenericResult(status=status, exitcode=sandbox.exit_code)


def status(sandbox):
    state = sandbox.state
    message = api.SandboxStatus(state=f"STATE_{state.upper()}", state_str=state)
    message.is_running = sandbox.process is not None and state != "terminated"
    message.since.FromNanoseconds(int(sandbox.since * 1e9))
    if state in ("terminating", "terminated"):
        reasons = dict(api.SandboxStatus.TerminationReason.items())
        message.termination_reason = reasons.get(f"TERMINATION_REASON_{sandbox.reason.upper()}", 0)
        message.termination_reason_str = sandbox.reason
    if state == "terminating":
        message.deadline.FromNanoseconds(int(sandbox.kill_at * 1e9))
    if state == "terminated":
        message.terminated_with_error = sandbox.reason not in ("exited", "user_terminated")
        if sandbox.exit_code is not None:
            message.exit_code = sandbox.exit_code
    return message


def metadata(sandbox):
    return api.SandboxHandleMetadata(app_id=sandbox.app_id, result=result(sandbox))


def tags(sandbox):
    return [api.SandboxTag(tag_name=name, tag_value=value) for name, value in sandbox.tags.items()]


def entry(sandbox):
    facts = {"id": sandbox.id, "name": sandbox.name, "app_id": sandbox.app_id, "created_at": sandbox.created_at}
    ending = {"status": status(sandbox), "task_info": api.TaskInfo(result=result(sandbox))}
    return api.SandboxEntry(sandbox=api.SandboxInfo(**facts, **ending, tags=tags(sandbox), metadata=metadata(sandbox)))


class SandboxCalls:
    def __init__(self, modal):
        self.modal = modal

    def SandboxCreate(self, request):
        modal, definition = self.modal, request.definition
        self._admit(request)
        layer = modal.layers[definition.image_id]
        env = dict(layer.env)
        for secret_id in definition.secret_ids:
            env |= modal.secrets[secret_id]
        volumes = {mount.mount_path: modal.find(modal.volumes, mount.volume_id) for mount in definition.volume_mounts}
        sandbox = Sandbox(modal, request, env, layer.entrypoint, volumes)
        modal.sandboxes[sandbox.id] = sandbox
        if modal.lost_create_replies > 0:
            modal.lost_create_replies -= 1
            raise GRPCError(Status.UNAVAILABLE, "upstream connection reset")
        return api.SandboxCreateResponse(sandbox_id=sandbox.id, metadata=metadata(sandbox))

    def SandboxGetTaskId(self, request):
        sandbox = self._sandbox(request)
        task_id = sandbox.id.replace("sb-", "ta-") if sandbox.started_at else None
        return api.SandboxGetTaskIdResponse(task_id=task_id, task_result=result(sandbox))

    def SandboxGetStatus(self, request):
        return api.SandboxGetStatusResponse(status=status(self._sandbox(request)))

    def SandboxTagsGet(self, request):
        return api.SandboxTagsGetResponse(tags=tags(self._sandbox(request)))

    def SandboxTerminate(self, request):
        sandbox = self._sandbox(request)
        if self.modal.refuses_terminate:
            raise GRPCError(Status.INTERNAL, "internal error")
        response = api.SandboxTerminateResponse(existing_result=result(sandbox))
        sandbox.end("user_terminated")
        return response

    async def SandboxWait(self, request):
        sandbox, give_up_at = self._sandbox(request), time.monotonic() + request.timeout
        while sandbox.state != "terminated" and time.monotonic() < give_up_at:
            await asyncio.sleep(TICK_S)
        yield api.SandboxWaitResponse(result=result(sandbox), metadata=metadata(sandbox))

    def SandboxGetByName(self, request):
        return api.SandboxGetByNameResponse(sandbox=entry(self._named(request, request.name)))

    def SandboxGetFromName(self, request):
        sandbox = self._named(request, request.sandbox_name)
        return api.SandboxGetFromNameResponse(sandbox_id=sandbox.id, metadata=metadata(sandbox))

    def SandboxListPage(self, request):
        self.modal.check_app(request.app_id)
        matching = self.modal.sandboxes_of(request.app_id, {tag.tag_name: tag.tag_value for tag in request.tags})
        # The token counts ended Sandboxes too, so that ending one page's does not shift the next page.
        start = int(request.page_token or 0)
        live = [i for i, sandbox in enumerate(matching) if i >= start and sandbox.state != "terminated"]
        return api.SandboxListPageResponse(
            sandboxes=[entry(matching[i]) for i in live[:PAGE_SIZE]],
            next_page_token=str(live[PAGE_SIZE]) if len(live) > PAGE_SIZE else "",
        )

    def SandboxStdinWrite(self, request):
        sandbox = self._sandbox(request)
        if sandbox.state == "terminated":
            raise GRPCError(Status.FAILED_PRECONDITION, "Sandbox has already finished")
        if request.index > sandbox.last_stdin_index or not self.modal.drops_repeated_stdin:
            sandbox.last_stdin_index = max(sandbox.last_stdin_index, request.index)
            sandbox.stdin.put(request.input)
            if request.eof:
                sandbox.stdin.put(None)
        return api.SandboxStdinWriteResponse()

    async def SandboxGetLogs(self, request):
        sandbox, give_up_at = self._sandbox(request), time.monotonic() + request.timeout
        log, sent = sandbox.logs[request.file_descriptor], int(request.last_entry_id or 0)
        while time.monotonic() < give_up_at:
            ended = sandbox.state == "terminated"  # read before the log, so that its last lines are not missed
            for data in log[sent:]:
                sent += 1
                yield api.TaskLogsBatch(entry_id=str(sent), items=[api.TaskLogs(data=data)])
            if ended:
                yield api.TaskLogsBatch(entry_id=str(sent), eof=True)
                return
            await asyncio.sleep(TICK_S)

    def _admit(self, request):
        modal, definition = self.modal, request.definition
        modal.check_app(request.app_id)
        gpu, layer = definition.resources.gpu_config.gpu_type, modal.layers.get(definition.image_id)
        if card(gpu) not in GPUS:
            raise GRPCError(Status.INVALID_ARGUMENT, f"{gpu} is not a valid GPU type")
        if not 1 <= (count := definition.resources.gpu_config.count) <= (4 if card(gpu) == "A10" else 8):
            raise GRPCError(Status.INVALID_ARGUMENT, f"{count} is not a valid number of {gpu} GPUs")
        if not 10 <= definition.timeout_secs <= 86400:
            raise GRPCError(Status.INVALID_ARGUMENT, "Timeout must be between 10s and 86400s (inclusive)")
        if layer is None or layer.result is not BUILT:
            raise GRPCError(Status.NOT_FOUND, f"Image {definition.image_id} not found")
        if modal.no_payment_method:
            raise GRPCError(modal.no_payment_method, f"Please add a payment method to use {gpu} GPU sandboxes.")
        if modal.spend_limit:
            raise GRPCError(Status.RESOURCE_EXHAUSTED, "workspace billing cycle spend limit reached")
        taken = {sandbox.name for sandbox in modal.live_sandboxes() if sandbox.app_id == request.app_id}
        if definition.name and definition.name in taken:
            raise GRPCError(Status.ALREADY_EXISTS, f"A Sandbox named '{definition.name}' is already running")

    def _sandbox(self, request):
        return self.modal.find(self.modal.sandboxes, request.sandbox_id)

    def _named(self, request, name):
        app_id = self.modal.apps.get((self.modal.workspace, request.app_name))
        for sandbox in reversed(self.modal.sandboxes_of(app_id, {})):
            if sandbox.name == name and (request.include_terminated or sandbox.state != "terminated"):
                return sandbox
        raise GRPCError(Status.NOT_FOUND, f"No Sandbox named '{name}' in App '{request.app_name}'")
