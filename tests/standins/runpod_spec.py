"""Checks the stand-in's traffic against RunPod's published OpenAPI document, where a copy is at hand."""

import json
import re

from jsonschema import Draft202012Validator

from tests.support import REPOSITORY

SPEC_FILE = REPOSITORY.parent / "shared" / "reference" / "runpod-v2-openapi.json"
LATER_PATHS = {"/v2/billing/balance"}
LATER_QUERY_NAMES = {"cursor", "limit"}


class Spec:
    def __init__(self):
        self.document = json.loads(SPEC_FILE.read_text())
        # Added to the API after this copy was published.
        words = {"type": "array", "items": {"type": "string"}}
        self.document["components"]["schemas"]["BaseContainerConfig"]["properties"].update(cmd=words, entrypoint=words)

    def violations(self, method, path, query, body, status, reply):
        if path in LATER_PATHS:
            return []
        paths = self.document["paths"]
        item = next((item for name, item in paths.items() if re.fullmatch(re.sub(r"{\w+}", "[^/]+", name), path)), {})
        if (operation := item.get(method.lower())) is None:
            return [f"{method} {path} is not in the API"]
        parameters = {each["name"]: each for each in map(self._resolved, operation.get("parameters", []))}
        found = [f"unknown query parameter {name}" for name in set(query) - set(parameters) - LATER_QUERY_NAMES]
        for name in set(query) & set(parameters):
            schema = self._resolved(parameters[name]["schema"])
            value = {"integer": int, "array": lambda text: text.split(",")}.get(schema.get("type"), str)(query[name])
            found += self._errors(schema, value)
        if "requestBody" in operation:
            found += self._errors(operation["requestBody"]["content"]["application/json"]["schema"], body)
        if status >= 400:
            found += self._errors({"$ref": "#/components/schemas/ErrorResponse"}, reply)
        elif (response := operation["responses"].get(str(status))) is None:
            found.append(f"{status} is not an answer of this call")
        elif reply is not None:
            found += self._errors(self._resolved(response)["content"]["application/json"]["schema"], reply)
        return [f"{method} {path}: {message}" for message in found]

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        return self.document["components"][section][name]

    def _errors(self, schema, value):
        validator = Draft202012Validator({**schema, "components": self.document["components"]})
        return [error.message[:200] for error in validator.iter_errors(value)]
