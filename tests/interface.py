"""Describes what users type and call: commands, flags, flow parameters, configuration keys and Python signatures."""

import dataclasses
import inspect
import json
import re
import typing

import typer
from pydantic import BaseModel

import rungway
from rungway import deployments
from rungway.cli.app import app
from rungway.providers.registry import PROVIDERS
from rungway.settings.schema import Settings

FLOWS = ("ladder", "train_rung", "smoke", "sweep", "reap", "reconcile")


def describe():
    interface = {
        "commands": _commands(typer.main.get_command(app), "rungway"),
        "flows": {name: _flow_parameters(getattr(deployments, name)) for name in FLOWS},
        "config": {"rungway.yaml": _keys(Settings)} | {name: _keys(PROVIDERS[name].settings) for name in PROVIDERS},
        "python": _signatures(),
    }
    return json.loads(json.dumps(interface, default=str))


def _commands(command, name):
    facts = {}
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        spellings = [f"argument {arguments.index(parameter) + 1}"] if parameter in arguments else parameter.opts
        for spelling in [*spellings, *parameter.secondary_opts]:
            facts[spelling] = {
                "default": parameter.default,
                "required": parameter.required,
                "multiple": parameter.multiple,
                "nargs": parameter.nargs,
                "type": re.sub(r"(\w+\.)+(?=\w)", "", str(parameter.type_descriptor.annotation)),
            }
    described = {name: facts}
    for word, subcommand in getattr(command, "commands", {}).items():
        described |= _commands(subcommand, f"{name} {word}")
    return described


def _flow_parameters(flow):
    fields = sorted(flow.parameters.properties.items(), key=lambda item: item[1]["position"])
    return {name: {"default": field.get("default"), "choices": field.get("enum")} for name, field in fields}


def _keys(model, prefix=""):
    keys = {}
    for name, field in model.model_fields.items():
        sections = list(_models_in(field.annotation))
        for section in sections:
            keys |= _keys(section, f"{prefix}{name}.")
        default = "required" if field.is_required() else field.get_default(call_default_factory=True)
        if dataclasses.is_dataclass(default):
            keys |= {f"{prefix}{name}.{key}": {"default": value} for key, value in dataclasses.asdict(default).items()}
        elif not sections:
            keys[prefix + name] = {"default": default}
    return keys


def _models_in(annotation):
    if not typing.get_args(annotation) and inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _signatures():
    functions = {}
    for name in rungway.__all__:
        functions[name] = public = getattr(rungway, name)
        if inspect.isclass(public):
            for method_name, method in inspect.getmembers(public, inspect.isfunction):
                if not method_name.startswith("_") and method.__module__.startswith("rungway"):
                    functions[f"{name}.{method_name}"] = method
    return {name: _parameters(function) for name, function in functions.items()}


def _parameters(function):
    parameters = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        facts = {"default": "required" if parameter.default is parameter.empty else parameter.default}
        if parameter.kind is not parameter.KEYWORD_ONLY:
            facts["position"] = position
        parameters[parameter.name] = facts
    return parameters
