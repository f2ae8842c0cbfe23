"""The Modal stand-in's images. A build installs nothing: it takes time, and keeps the layer's variables."""

import asyncio
import hashlib
import json
import shlex

from grpclib import GRPCError, Status
from modal_proto import api_pb2 as api

BUILT = api.GenericResult(status=api.GenericResult.GENERIC_STATUS_SUCCESS)
FAILED = api.GenericResult(status=api.GenericResult.GENERIC_STATUS_FAILURE, exception="task exited with failure")
SHUT_DOWN = api.GenericResult(status=api.GenericResult.GENERIC_STATUS_TERMINATED)
BUILDER_VERSION = "2025.06"


class Layer:
    def __init__(self, commands, base):
        self.commands, self.result = commands, None
        self.env, self.entrypoint = (dict(base.env), base.entrypoint) if base else ({}, [])
        for command in commands:
            word, _, rest = command.partition(" ")
            if word == "ENV":
                self.env.update(pair.split("=", 1) for pair in shlex.split(rest))
            elif word == "ENTRYPOINT":
                self.entrypoint = json.loads(rest)


class ImageCalls:
    def __init__(self, modal):
        self.modal = modal

    def EnvironmentGetOrCreate(self, request):
        metadata = {"name": request.deployment_name or "main", "settings": {"image_builder_version": BUILDER_VERSION}}
        return api.EnvironmentGetOrCreateResponse(environment_id="en-main", metadata=metadata)

    def ImageGetOrCreate(self, request):
        modal, image = self.modal, request.image
        modal.check_app(request.app_id)
        image_id = f"im-{hashlib.sha256(image.SerializeToString(deterministic=True)).hexdigest()[:22]}"
        if image_id not in modal.layers or modal.layers[image_id].result in (FAILED, SHUT_DOWN):
            base = self._layer(image.base_images[0].image_id) if image.base_images else None
            modal.layers[image_id] = layer = Layer(list(image.dockerfile_commands), base)
            asyncio.get_running_loop().call_later(modal.build_s, self._finish, layer)
        return api.ImageGetOrCreateResponse(image_id=image_id, result=modal.layers[image_id].result)

    async def ImageJoinStreaming(self, request):
        layer = self._layer(request.image_id)
        while layer.result is None:
            await asyncio.sleep(0.02)
        yield api.ImageJoinStreamingResponse(result=layer.result, eof=True)

    def _layer(self, image_id):
        if image_id not in self.modal.layers:
            raise GRPCError(Status.NOT_FOUND, f"Image {image_id} not found")
        return self.modal.layers[image_id]

    def _finish(self, layer):
        layer.result = FAILED if self.modal.build_fails else BUILT
        if self.modal.interrupted_builds > 0:
            self.modal.interrupted_builds -= 1
            layer.result = SHUT_DOWN
        if layer.result is BUILT:
            self.modal.images.append(layer.commands)
