"""A stand-in for OpenAI's audio and image endpoints, which refuses what their reference rules out."""

import base64
import email.policy
import io
import json
import math
import queue
import threading
from array import array
from contextlib import suppress
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from agent.features.voice.audio_format import PcmAudio

KEY = "sk-media-0123456789"
OPUS = b"OggS" + bytes(24) + b"OpusHead"

_EXTENSIONS = ("flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "wav", "webm")
_VOICES = ("alloy", "ash", "coral", "echo", "fable", "onyx", "nova", "sage", "shimmer")
_SIZES = ("1024x1024", "1536x1024", "1024x1536")


def tone(seconds=1.0, loudness=8_000):
    samples = array("h", (int(loudness * math.sin(n / 5)) for n in range(int(seconds * 16_000))))
    return PcmAudio(samples.tobytes(), 16_000).as_wav()


def audio(data, mime_type="audio/wav"):
    return {"type": "audio", "mimeType": mime_type, "data": base64.b64encode(data).decode()}


class RefusedError(Exception):
    pass


def _require(condition, message, status=400):
    if not condition:
        raise RefusedError(status, message)


def _takes(fields, required, optional):
    _require(not set(required) - set(fields), f"Missing one of {required}")
    unknown = set(fields) - {*required, *optional}
    _require(not unknown, f"Unknown parameter: {unknown}")


class MediaServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.requests, self.arrivals = [], queue.Queue()
        self.words = []  # what each recording says, in order
        self.picture = None  # bytes to give in place of a PNG
        self.link = None  # to give in place of one that leads to the picture
        self.before_answer = lambda: None

    def transcriptions(self, fields):
        _takes(fields, ("file", "model"), ("language", "prompt", "response_format", "temperature"))
        _require(fields["file"][0].rpartition(".")[2] in _EXTENSIONS, "Invalid file format.")
        form, text = fields.get("response_format", "json"), self.words.pop(0)
        if fields["model"] != "whisper-1":
            _require(form == "json", f"response_format {form!r} is not compatible with this model")
            details = {"text_tokens": 0, "audio_tokens": 100}
            usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
            return {"text": text, "usage": {"type": "tokens", "input_token_details": details, **usage}}
        more = {"language": "english", "duration": 60.0, "segments": []} if form == "verbose_json" else {}
        return {"text": text, "usage": {"type": "duration", "seconds": 60}, **more}

    def speech(self, fields):
        _takes(fields, ("model", "input", "voice"), ("response_format", "speed", "instructions"))
        _require(0 < len(fields["input"]) <= 4096, "input must have at most 4096 characters")
        _require(fields["voice"] in _VOICES, f"Invalid voice: {fields['voice']}")
        return {"wav": tone(), "opus": OPUS}.get(fields.get("response_format"), b"ID3")

    def generations(self, fields):
        is_dalle = fields.get("model", "dall-e-2").startswith("dall-e")
        _takes(fields, ("prompt",), ("model", "n", "size", "quality", *["response_format"] * is_dalle))
        size = fields.get("size", _SIZES[0])
        _require(size in _SIZES, f"Invalid size {size!r}. Supported sizes are {', '.join(_SIZES)}")
        Image.new("RGB", tuple(map(int, size.split("x"))), "teal").save(png := io.BytesIO(), "PNG")
        if is_dalle and fields.get("response_format", "url") == "url":
            self.linked = png.getvalue()
            return {"created": 1, "data": [{"url": self.link or f"{self.url}/picture.png"}]}
        made = {
            "created": 1,
            "data": [{"b64_json": base64.b64encode(self.picture or png.getvalue()).decode()}],
        }
        usage = {"input_tokens": 50, "output_tokens": 1000, "total_tokens": 1050}
        usage["input_tokens_details"] = {"text_tokens": 50, "image_tokens": 0}
        return made if is_dalle else {**made, "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        is_found = self.path == "/v1/picture.png" and "Authorization" not in self.headers
        self._send(*((200, self.server.linked) if is_found else (404, {"error": "No such path"})))

    def do_POST(self):
        server, fields = self.server, self._fields()
        routes = {
            "/v1/audio/transcriptions": server.transcriptions,
            "/v1/audio/speech": server.speech,
            "/v1/images/generations": server.generations,
        }
        server.requests.append(fields)
        server.arrivals.put(fields)
        try:
            _require(self.path in routes, "No such path", 404)
            given = self.headers["Authorization"].removeprefix("Bearer ")
            _require(given == KEY, f"Incorrect API key provided: {given}", 401)
            status, answer = 200, routes[self.path](fields)
            server.before_answer()
        except RefusedError as error:
            status, answer = error.args[0], {"error": {"message": error.args[1]}}
        self._send(status, answer)

    def _send(self, status, answer):
        is_json = isinstance(answer, dict)
        body = json.dumps(answer).encode() if is_json else answer
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json" if is_json else "application/octet-stream")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def _fields(self):
        body, kind = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Type"]
        if not kind.startswith("multipart/form-data"):
            return json.loads(body)
        form = BytesParser(policy=email.policy.HTTP).parsebytes(
            f"Content-Type: {kind}\r\n\r\n".encode() + body
        )
        fields = {}
        for part in form.iter_parts():
            name, data = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
            fields[name] = (part.get_filename(), data) if part.get_filename() else data.decode()
        return fields
