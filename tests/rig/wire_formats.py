"""The wire formats as a scripted server speaks them, each with the rules that its provider documents."""

import base64
import hashlib
import itertools
import json
import re
from dataclasses import dataclass

_numbers = itertools.count(1)


@dataclass
class Says:
    """A reply in whichever format is asked for. `calls` are (name, arguments)."""

    text: str = ""
    thought: str = ""
    calls: tuple = ()
    reason: str = "stop"  # or length, or a failure

    def words(self):
        return re.findall(r"\s*\S+", self.text)

    def numbered_calls(self):
        return [(f"call_{next(_numbers)}", name, json.dumps(given)) for name, given in self.calls]


def _signature(*signed):
    text = re.sub(
        r', "cache_control": \{[^}]*\}|"cache_control": \{[^}]*\}, ', "", json.dumps(signed, sort_keys=True)
    )
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


class Chat:
    @staticmethod
    def fault_in(request):
        messages, awaited, seen = request["messages"], [], set()
        if messages[0]["role"] != "system" or messages[-1]["role"] not in ("user", "tool"):
            return "the messages must begin with system and end with user or tool"
        for message in messages[1:]:
            if message["role"] == "tool":
                if not awaited or awaited.pop(0) != message["tool_call_id"]:
                    return "a tool message must answer the preceding tool_calls, in order"
            elif awaited:
                return "each of the tool_calls must be answered by a tool message"
            if message["role"] == "system" or not (message.get("content") or message.get("tool_calls")):
                return "a message is empty or out of place"
            for made in message.get("tool_calls", ()):
                if made["id"] in seen or not re.fullmatch(r"[\w-]{1,64}", made["function"]["name"], re.ASCII):
                    return "a call has a repeated id or an illegal name"
                try:
                    json.loads(made["function"]["arguments"]).keys()
                except (ValueError, AttributeError):
                    return "a call's arguments are not a JSON object"
                awaited.append(made["id"])
                seen.add(made["id"])
        return "the last tool_calls are not answered" if awaited else None

    @staticmethod
    def overflow(tokens, window):
        return f"This model's maximum context length is {window} tokens. However, you requested {tokens}."

    @staticmethod
    def events(says, request, tokens):
        def chunk(reason=None, **delta):
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            return {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}

        yield chunk(role="assistant")
        yield from [chunk(reasoning_content=says.thought)] * bool(says.thought)
        yield from (chunk(content=word) for word in says.words())
        for index, (call_id, name, text) in enumerate(says.numbered_calls()):
            head = {"name": name, "arguments": text[:5]}
            yield chunk(tool_calls=[{"index": index, "id": call_id, "type": "function", "function": head}])
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": text[5:]}}])
        yield chunk("tool_calls" if says.calls and says.reason == "stop" else says.reason)
        usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
        yield {**chunk(), "choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 64}}}
        yield "[DONE]"


class Messages:
    """As on newer Claude models, a thinking block is signed together with all that came before it."""

    @staticmethod
    def _prefixes(request):
        """The signature of all that comes before each message, and before the reply."""
        signed = [_signature(request["model"], request.get("system"), request.get("tools"))]
        for message in request["messages"]:
            signature = signed[-1]
            for block in Messages._blocks(message):
                signature = _signature(signature, message["role"], block)
            signed.append(signature)
        return signed

    @staticmethod
    def _blocks(message):
        content = message["content"]
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @staticmethod
    def fault_in(request):
        messages, thinking = request["messages"], request.get("thinking", {})
        if not 1024 <= thinking.get("budget_tokens", 1024) < max(request.get("max_tokens", 0), 1025):
            return "budget_tokens must be at least 1024 and less than max_tokens"
        if "max_tokens" not in request or json.dumps(request).count('"cache_control"') > 4:
            return "max_tokens is required, and at most 4 blocks may have cache_control"
        if (messages[0]["role"], messages[-1]["role"]) != ("user", "user"):
            return "the messages must begin and end with the user's"
        awaited, seen, prefixes = [], set(), Messages._prefixes(request)
        for place, message in enumerate(messages):
            if message["role"] not in ("user", "assistant") or not message["content"]:
                return "a message is empty or has an unknown role"
            if awaited and message["role"] == "assistant":
                return "tool_use ids were found without tool_result blocks immediately after"
            for block in Messages._blocks(message):
                if block["type"] == "tool_result":
                    if block["tool_use_id"] not in awaited:
                        return "each tool_result must have a tool_use in the previous message"
                    awaited.remove(block["tool_use_id"])
                elif awaited and message["role"] == "user":
                    return "tool_result blocks must come first"
                elif block["type"] == "tool_use":
                    is_legal = re.fullmatch(r"[\w-]+", block["id"], re.ASCII) and isinstance(
                        block["input"], dict
                    )
                    if block["id"] in seen or not is_legal:
                        return "tool_use ids must be unique and legal, and input an object"
                    awaited.append(block["id"])
                    seen.add(block["id"])
                elif block["type"] == "text" and not block["text"].strip():
                    return "text content blocks must contain non-whitespace text"
                elif block["type"] == "thinking" and block != Messages._thinking(
                    block["thinking"], prefixes[place]
                ):
                    return "Invalid `signature` in `thinking` block. It is bound to a different conversation."
        return "the last tool_use is not answered" if awaited else None

    @staticmethod
    def _thinking(text, prefix):
        return {"type": "thinking", "thinking": text, "signature": _signature(prefix, text)}

    @staticmethod
    def overflow(tokens, window):
        return f"prompt is too long: {tokens} tokens > {window} maximum"

    @staticmethod
    def events(says, request, tokens):
        usage = {"input_tokens": tokens - 64, "cache_read_input_tokens": 64, "output_tokens": 1}
        message = {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": [],
            "usage": usage,
        }
        yield {"type": "message_start", "message": message}
        blocks = []
        if says.thought:
            signature = Messages._thinking(says.thought, Messages._prefixes(request)[-1])["signature"]
            pieces = [
                ("thinking", says.thought[:2]),
                ("thinking", says.thought[2:]),
                ("signature", signature),
            ]
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, pieces))
        if says.text:
            blocks.append(({"type": "text", "text": ""}, [("text", word) for word in says.words()]))
        for call_id, name, text in says.numbered_calls():
            pieces = [("partial_json", text[:5]), ("partial_json", text[5:])]
            blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, pieces))
        for index, (start, pieces) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield {"type": "ping"}
            for key, piece in pieces:
                kind = "input_json_delta" if key == "partial_json" else f"{key}_delta"
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
            yield {"type": "content_block_stop", "index": index}
        reason = {"length": "max_tokens", "stop": "tool_use" if says.calls else "end_turn"}.get(
            says.reason, says.reason
        )
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}
        yield {"type": "message_stop"}


class Responses:
    @staticmethod
    def fault_in(request):
        if any(tool.get("strict") is not False for tool in request.get("tools", ())):
            return "a tool without strict: false would have every parameter made required"
        awaited = []
        for item, following in itertools.pairwise([*request["input"], {"role": "user"}]):
            if item.get("type") == "function_call":
                awaited.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                if item["call_id"] not in awaited:
                    return "No tool call found for function call output"
                awaited.remove(item["call_id"])
            elif item.get("type") == "reasoning":
                summary = "".join(part["text"] for part in item["summary"])
                if item.get("encrypted_content") != _signature(request["model"], summary):
                    return "The encrypted content could not be verified."
                if following.get("role") == "user":
                    return "Item of type 'reasoning' was provided without its required following item."
        return "No tool output found for function call" if awaited else None

    overflow = Chat.overflow

    @staticmethod
    def events(says, request, tokens):
        response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
        yield {"type": "response.created", "response": response | {"status": "in_progress"}}
        items = []
        if says.thought:
            item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": says.thought}]}
            if "reasoning.encrypted_content" in request.get("include", ()):
                item["encrypted_content"] = _signature(request["model"], says.thought)
            items.append((item, {"summary": []}, "reasoning_summary_text", [says.thought]))
        if says.text:
            content = [{"type": "output_text", "text": says.text, "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content, "status": "completed"}
            item["phase"] = "commentary" if says.calls else "final_answer"
            items.append((item, {"content": []}, "output_text", says.words()))
        for call_id, name, text in says.numbered_calls():
            item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": text}
            items.append((item, {"arguments": ""}, "function_call_arguments", [text[:5], text[5:]]))
        for index, (item, empty, kind, pieces) in enumerate(items):
            item["id"] = f"{'rs' if item['type'] == 'reasoning' else 'it'}_{next(_numbers)}"
            place = {"output_index": index, "item_id": item["id"], "content_index": 0, "summary_index": 0}
            yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
            yield from ({"type": f"response.{kind}.delta", "delta": piece, **place} for piece in pieces)
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
        usage["input_tokens_details"] = {"cached_tokens": 64}
        status = {"length": "incomplete", "stop": "completed"}.get(says.reason, "failed")
        response["error"] = {"code": "server_error", "message": says.reason} if status == "failed" else None
        response |= {"status": status, "output": [item for item, *_ in items], "usage": usage}
        response["incomplete_details"] = {"reason": "max_output_tokens"} if status == "incomplete" else None
        yield {"type": f"response.{status}", "response": response}


class Gemini:
    """As on Gemini 3, the first call of each step must come back with its signature."""

    @staticmethod
    def fault_in(request):
        awaited = 0
        for content in request["contents"]:
            if not content["parts"]:
                return "contents.parts must not be empty"
            made = [part for part in content["parts"] if "function_call" in part or "functionCall" in part]
            answers = sum(
                "function_response" in part or "functionResponse" in part for part in content["parts"]
            )
            if answers != awaited:
                return "the number of function responses must equal that of the function calls before them"
            bypass = base64.b64encode(b"skip_thought_signature_validator").decode()
            if made and made[0].get("thoughtSignature") not in (_signature("gemini"), bypass):
                return "Function call is missing a thought_signature in functionCall parts."
            awaited = len(made)
        return "the last function calls are not answered" if awaited else None

    @staticmethod
    def overflow(tokens, window):
        return f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."

    @staticmethod
    def events(says, request, tokens):
        def chunk(*parts, **more):
            return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **more}]}

        yield from [chunk({"text": says.thought, "thought": True})] * bool(says.thought)
        yield from (chunk({"text": word}) for word in says.words())
        made = [{"functionCall": {"name": name, "args": given}} for name, given in says.calls]
        if made:
            yield chunk(made[0] | {"thoughtSignature": _signature("gemini")}, *made[1:])
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 20, "totalTokenCount": tokens + 20}
        ending = chunk(
            {"text": ""}, finishReason={"length": "MAX_TOKENS"}.get(says.reason, says.reason.upper())
        )
        yield ending | {"usageMetadata": usage | {"cachedContentTokenCount": 64}}


class Ollama:
    @staticmethod
    def fault_in(request):
        for message in request["messages"]:
            if not isinstance(message["content"], str):
                return "cannot unmarshal array into Go struct field ChatRequest.messages.content"
            if any(isinstance(made["function"]["arguments"], str) for made in message.get("tool_calls", ())):
                return "cannot unmarshal string into Go struct field ChatRequest.messages.tool_calls"
        return None

    @staticmethod
    def overflow(tokens, window):
        return "the input length exceeds the context length"

    @staticmethod
    def events(says, request, tokens):
        def line(message, **more):
            event = {"model": "m", "message": {"role": "assistant", "content": "", **message}, "done": False}
            return json.dumps(event | more).encode() + b"\n"

        if says.thought:
            yield line({"thinking": says.thought})
        for word in says.words():
            yield line({"content": word})
        for name, given in says.calls:
            yield line({"tool_calls": [{"function": {"name": name, "arguments": given}}]})
        yield line({}, done=True, done_reason=says.reason, prompt_eval_count=tokens, eval_count=20)


def wire_at(path):
    if path == "/api/chat":
        return Ollama
    path = re.sub(r"/openai/(deployments/[^/]+|v1)", "", path)  # Azure's
    paths = {"/v1/chat/completions": Chat, "/v1/messages": Messages, "/v1/responses": Responses}
    return Gemini if ":streamGenerateContent" in path else paths.get(path.partition("?")[0])
