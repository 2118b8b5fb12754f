"""GitHub's published descriptions of its APIs, which `scripts/with-github` installs."""

import json
from functools import cache
from pathlib import Path

TOOLS = Path(__file__).parents[3] / ".agent-programs/github"
_PACKAGES = TOOLS / "node_modules/@octokit"


def are_installed():
    return (TOOLS / "installed").exists()


@cache
def graphql_schema():
    from graphql import build_client_schema

    described = json.loads((_PACKAGES / "graphql-schema/schema.json").read_bytes())
    return build_client_schema(described.get("data", described), assume_valid=True)


@cache
def _description():
    def with_null(schema):
        """OpenAPI 3.0 has a word of its own for what JSON Schema says with a type."""
        return {"anyOf": [{"type": "null"}, schema]} if schema.get("nullable") is True else schema

    return json.loads((_PACKAGES / "openapi/generated/api.github.com.json").read_bytes(), object_hook=with_null)


def _followed(node):
    *_, kind, name = node.get("$ref", "/").split("/")
    return _description()["components"][kind][name] if name else node


def _faults(schema, value):
    return list(_faults_of_json(json.dumps([schema, value])))


# A daemon's polls get the same replies again and again.
@cache
def _faults_of_json(pair):
    from jsonschema import Draft4Validator

    schema, value = json.loads(pair)
    validator = Draft4Validator(
        {"allOf": [schema], "components": _description()["components"]}, format_checker=Draft4Validator.FORMAT_CHECKER
    )
    return [f"{error.json_path}: {error.message[-300:]}" for error in validator.iter_errors(value)]


def _json_of(part):
    return _followed(part).get("content", {}).get("application/json", {}).get("schema")


def request_faults(request):
    operation = _description()["paths"][request.template][request.method.lower()]
    known = {one["name"]: one["schema"] for one in map(_followed, operation.get("parameters", []))}
    # GitHub's own links have `after`, which its description lacks.
    faults = [f"no parameter is named {name}" for name in request.query.keys() - known.keys() - {"after"}]
    for name in request.query.keys() & known.keys():
        value = request.query[name]
        faults += _faults(known[name], int(value) if known[name].get("type") == "integer" else value)
    if request.body is not None:
        schema = _json_of(operation.get("requestBody", {})) or {"not": {}}
        faults += _faults(schema, request.body)
        # The description allows any other key, but GitHub would ignore it.
        if "properties" in schema:
            faults += [f"no field is named {name}" for name in request.body.keys() - schema["properties"].keys()]
    return faults


def reply_faults(request, reply):
    described = _description()["paths"][request.template][request.method.lower()]["responses"].get(str(reply.status))
    if not described:
        # Most operations list only some of their errors.
        is_error = reply.status >= 400
        return _faults({"$ref": "#/components/schemas/basic-error"}, reply.body) if is_error else ["unknown status"]
    return _faults(schema, reply.body) if (schema := _json_of(described)) else []
