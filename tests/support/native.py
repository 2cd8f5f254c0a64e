"""Gemini's and Bedrock's requests, from Anthropic's and back, so that one set of runs and checks serves all three.

Reading is strict, and raises on a shape that the API would not take. Nothing here uses the planner's code.
"""

import base64

from support import wire

FORMATS = ("gemini", "bedrock")


def _without(holder, *names):
    return {name: value for name, value in holder.items() if name not in names}


def _given(**fields):
    return {name: value for name, value in fields.items() if value}


def _content(blocks):
    return blocks[0]["text"] if [[*block] for block in blocks] == [["type", "text"]] else blocks


def _image(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def _unknown(block):
    ((kind, fields),) = block.items()
    assert kind.startswith("x_"), f"{block} is no valid block"
    return {"type": kind, **fields}


class _Bedrock:
    field = "messages"

    def __init__(self, *, takes_bytes):
        """boto3 takes bytes where the API has base64, and would encode a string a second time."""
        self._takes_bytes = takes_bytes

    def write(self, message):
        return message | {"content": self._write_blocks(message)}

    def _write_blocks(self, holder):
        written = []
        for block in wire.blocks_of(holder):
            written.append(self._write_block(_without(block, "cache_control")))
            if "cache_control" in block:
                written.append({"cachePoint": block["cache_control"] | {"type": "default"}})
        return written

    def _write_block(self, block):
        match block:
            case {"type": "text", "text": text}:
                return {"text": text}
            case {"type": "image", "source": {"data": data}}:
                source = {"bytes": base64.b64decode(data) if self._takes_bytes else data}
                return {"image": {"format": "png", "source": source}}
            case {"type": "thinking", "thinking": text, "signature": signature}:
                return {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}
            case {"type": "redacted_thinking", "data": data}:
                sealed = data.encode() if self._takes_bytes else base64.b64encode(data.encode()).decode()
                return {"reasoningContent": {"redactedContent": sealed}}
            case {"type": "tool_use", "id": call_id, **rest}:
                return {"toolUse": {"toolUseId": call_id, **rest}}
            case {"type": "tool_result", "tool_use_id": call_id, **rest}:
                status = _given(status="error" if rest.pop("is_error", None) else None)
                return {"toolResult": {"toolUseId": call_id, **rest, "content": self._write_blocks(block), **status}}
        return {block["type"]: _without(block, "type")}

    def read(self, message):
        blocks = self._read_blocks(message["content"])
        return message | {"content": blocks if message["role"] == "assistant" else _content(blocks)}

    def _read_blocks(self, blocks):
        assert isinstance(blocks, list), "content must be a list"
        read = []
        for block in blocks:
            assert len(block) == 1, f"a block has one key, not {[*block]}"
            if "cachePoint" in block:
                assert block["cachePoint"]["type"] == "default"
                assert "cache_control" not in read[-1]
                read[-1]["cache_control"] = block["cachePoint"] | {"type": "ephemeral"}
            else:
                read.append(self._read_block(block))
        return read

    def _read_block(self, block):
        match block:
            case {"text": str(text)}:
                return {"type": "text", "text": text}
            case {"image": {"source": {"bytes": data}}}:
                return _image(base64.b64encode(data).decode() if self._takes_bytes else data)
            case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
                return {"type": "thinking", "thinking": text, "signature": signature}
            case {"reasoningContent": {"redactedContent": data}}:
                return {
                    "type": "redacted_thinking",
                    "data": (data if self._takes_bytes else base64.b64decode(data)).decode(),
                }
            case {"toolUse": {"toolUseId": call_id, **rest}}:
                return {"type": "tool_use", "id": call_id, **rest}
            case {"toolResult": {"toolUseId": call_id, **rest}}:
                content, failed = _content(self._read_blocks(rest["content"])), rest.pop("status", None) == "error"
                return {
                    "type": "tool_result",
                    "tool_use_id": call_id,
                    **rest,
                    "content": content,
                    **_given(is_error=failed),
                }
        return _unknown(block)

    def write_fields(self, fields):
        tools = [
            {"toolSpec": _without(tool, "input_schema") | {"inputSchema": {"json": tool["input_schema"]}}}
            for tool in fields.get("tools", ())
        ]
        return _without(fields, "model", "system", "tools", "max_tokens", "thinking") | _given(
            modelId=fields["model"],
            system=self._write_blocks({"content": fields.get("system")}),
            toolConfig=_given(tools=tools),
            inferenceConfig=_given(maxTokens=fields.get("max_tokens")),
            additionalModelRequestFields=_given(thinking=fields.get("thinking")),
        )

    def read_fields(self, fields):
        assert fields.keys().isdisjoint(("model", "cache_control")), f"{[*fields]} holds an unknown parameter"
        specs = [tool["toolSpec"] for tool in fields.get("toolConfig", {}).get("tools", ())]
        own = ("modelId", "system", "toolConfig", "inferenceConfig", "additionalModelRequestFields")
        return _without(fields, *own) | _given(
            model=fields["modelId"],
            system=_content(self._read_blocks(fields.get("system", []))),
            tools=[_without(spec, "inputSchema") | {"input_schema": spec["inputSchema"]["json"]} for spec in specs],
            max_tokens=fields.get("inferenceConfig", {}).get("maxTokens"),
            thinking=fields.get("additionalModelRequestFields", {}).get("thinking"),
        )


class _Gemini:
    field = "contents"

    def write(self, message, names=None):
        parts = [self._write_part(block, names or {}) for block in wire.blocks_of(message)]
        for part in [part for part in parts if "functionCall" in part][:1]:
            part["thoughtSignature"] = "c2lnbmVk"
        return _without(message, "content") | {"role": message["role"].replace("assistant", "model"), "parts": parts}

    def _write_part(self, block, names):
        match block:
            case {"type": "text", "text": text}:
                return {"text": text}
            case {"type": "image", "source": {"data": data}}:
                return {"inlineData": {"mimeType": "image/png", "data": data}}
            case {"type": "thinking", "thinking": text, "signature": signature}:
                return {"text": text, "thought": True, **_given(thoughtSignature=signature)}
            case {"type": "redacted_thinking", "data": signature}:
                return {"text": "", "thoughtSignature": signature}
            case {"type": "tool_use", "id": call_id, "name": name, "input": arguments}:
                return {"functionCall": {"id": call_id, "name": name, "args": arguments}}
            case {"type": "tool_result", "tool_use_id": call_id, **rest}:
                inner = wire.blocks_of(block)
                response = {
                    "error" if rest.get("is_error") else "output": "".join(each.get("text", "") for each in inner)
                }
                parts = [self._write_part(each, names) for each in inner if each["type"] == "image"]
                result = {"id": call_id, "name": names[call_id], "response": response, **_given(parts=parts)}
                return {"functionResponse": result | _without(rest, "content", "is_error")}
        return {block["type"]: _without(block, "type")}

    def read(self, message):
        role, blocks = (
            {"user": "user", "model": "assistant"}[message["role"]],
            [*map(self._read_part, message["parts"])],
        )
        return _without(message, "parts") | {
            "role": role,
            "content": blocks if role == "assistant" else _content(blocks),
        }

    def _read_part(self, part):
        match part:
            case {"text": str(text), "thought": True}:
                return {"type": "thinking", "thinking": text, "signature": part.get("thoughtSignature", "")}
            case {"text": "", "thoughtSignature": signature}:
                return {"type": "redacted_thinking", "data": signature}
            case {"text": str(text)}:
                return {"type": "text", "text": text}
            case {"inlineData": {"data": data}} | {"inline_data": {"data": data}}:
                return _image(data)
            case {"functionCall": {"name": name, "args": dict(arguments), **rest}}:
                return {"type": "tool_use", "id": rest.get("id", name), "name": name, "input": arguments}
            case {"functionResponse": {"name": name, "response": dict(response), **rest}}:
                ((field, text),) = response.items()
                assert all("text" not in each for each in rest.get("parts", ())), "a response's parts are media"
                inner = [*[{"type": "text", "text": text}] * bool(text), *map(self._read_part, rest.get("parts", ()))]
                result = {"type": "tool_result", "tool_use_id": rest.get("id", name), "content": _content(inner)}
                return result | _without(rest, "id", "parts") | _given(is_error=field == "error")
        return _unknown(part)

    def write_fields(self, fields):
        functions = [
            _without(tool, "input_schema") | {"parametersJsonSchema": tool["input_schema"]}
            for tool in fields.get("tools", ())
        ]
        thinking = _given(includeThoughts="thinking" in fields)
        return _without(fields, "system", "tools", "max_tokens", "thinking") | _given(
            systemInstruction=_given(parts=[{"text": fields["system"]}] if "system" in fields else None),
            tools=[{"functionDeclarations": functions}] * bool(functions),
            generationConfig=_given(maxOutputTokens=fields.get("max_tokens"), thinkingConfig=thinking),
        )

    def read_fields(self, fields):
        assert "cache_control" not in fields
        config = fields.get("generationConfig", {})
        functions = [each for tool in fields.get("tools", ()) for each in tool["functionDeclarations"]]
        schemas = ("parametersJsonSchema", "parameters_json_schema", "parameters")
        return _without(fields, "systemInstruction", "tools", "generationConfig") | _given(
            system="".join(part["text"] for part in fields.get("systemInstruction", {}).get("parts", ())),
            tools=[
                _without(each, *schemas) | {"input_schema": next(filter(None, map(each.get, schemas)))}
                for each in functions
            ],
            max_tokens=config.get("maxOutputTokens"),
            thinking={"type": "adaptive"} if "thinkingConfig" in config else None,
        )


class Translator:
    """For no format, or one that is not among `FORMATS`, it changes nothing."""

    def __init__(self, format, *, takes_bytes=False):
        self.format = format if format in FORMATS else None
        self._wire = _Gemini() if format == "gemini" else _Bedrock(takes_bytes=takes_bytes)

    def messages(self, messages):
        if self.format != "gemini":
            return [*map(self._wire.write, messages)] if self.format else messages
        names = {node["id"]: node["name"] for node in wire.nodes(messages) if node.get("type") == "tool_use"}
        return [self._wire.write(message, names) for message in messages]

    def fields(self, fields):
        return self._wire.write_fields(fields) if self.format else fields

    def request(self, request):
        if not self.format:
            return request
        return self.fields(_without(request, "messages")) | {self._wire.field: self.messages(request["messages"])}

    def read_messages(self, messages):
        return [*map(self._wire.read, messages)] if self.format else messages

    def read_request(self, request):
        if not self.format:
            return request
        fields = self._wire.read_fields(_without(request, self._wire.field))
        return fields | {"messages": self.read_messages(request[self._wire.field])}
