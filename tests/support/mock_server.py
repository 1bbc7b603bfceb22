"""A loopback HTTP server that implements OpenAI's chat and embeddings APIs and Anthropic's Messages API.

As a scorer it favours the option that the row mentions, with deterministic noise. As a writer it invents
instructions. ``override`` receives each request first and may return a different ``MockResponse``.
"""

import hashlib
import json
import math
import re
import socket
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN_PATTERN = re.compile(r"[^\W\d_]{1,7}|\d{1,3}| [^\W\d_]{1,7}|[^\w\s]{1,2}|[\s_]", re.DOTALL)
CHAT_TEMPLATE_TOKENS = 8
EMBEDDING_SIZE = 32


@dataclass
class RecordedRequest:
    """A received request. ``repeat_count`` is the number of earlier requests with the same text."""

    path: str
    headers: dict[str, str]
    body: dict
    index: int
    received_at: float
    repeat_count: int = 0
    is_answered: bool = False

    @property
    def is_embedding(self) -> bool:
        return self.path.endswith("/embeddings")

    @property
    def text(self) -> str:
        return "\n".join(self.body["input"]) if self.is_embedding else self.body["messages"][-1]["content"]

    @property
    def is_probe(self) -> bool:
        return "The sky is blue." in self.text

    @property
    def is_generation(self) -> bool:
        return "<START>" in self.text

    @property
    def is_stated(self) -> bool:
        return '"confidences"' in self.text

    @property
    def options(self) -> list[str]:
        if "OPTIONS:" in self.text:
            return re.findall(r"^- (.*)$", self.text.rpartition("OPTIONS:")[2], re.MULTILINE)
        schema = self.body.get("response_format", {}).get("json_schema", {}).get("schema", {"properties": {}})
        fields = schema["properties"]
        return fields.get("answer", {}).get("enum") or fields.get("confidences", {}).get("required", [])


@dataclass
class MockResponse:
    """A response. Without ``content`` and ``body``, the server's default response is sent."""

    content: str | None = None
    finish_reason: str = "stop"
    message: dict = field(default_factory=dict)
    status: int = 200
    body: dict | bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0.0
    drop_connection: bool = False


def build_error_response(status: int, message: str, code: str | None = None, **headers: str) -> MockResponse:
    """Build an HTTP error. Underscores in header names become hyphens."""
    http_headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return MockResponse(
        status=status, body={"error": {"message": message, "code": code}}, headers=http_headers
    )


def score_by_mention(request: RecordedRequest) -> dict[str, float]:
    """Return a probability for each option, highest for the one that the row mentions."""
    cells = re.findall(r"^[\w ]+: (.*)$", request.text.rpartition("OPTIONS:")[0], re.MULTILINE)
    row_text = " ".join(cells).casefold()
    sign = -1 if "ruled out" in request.text else 1
    weights = {}
    for option in request.options:
        noise = hashlib.sha256((request.text + option).encode()).digest()[0] / 255
        is_mentioned = re.search(rf"\b{re.escape(option.casefold())}\b", row_text) is not None
        weights[option] = math.exp(sign * 4 * is_mentioned + noise)
    return {option: weight / sum(weights.values()) for option, weight in weights.items()}


def embed_words(text: str) -> list[float]:
    """Return hashed word counts, plus a constant component so that no vector is zero."""
    vector = [1.0] + [0.0] * (EMBEDDING_SIZE - 1)
    for word in re.findall(r"[^\W\d]+", text.casefold()):
        vector[1 + zlib.crc32(word.encode()) % (EMBEDDING_SIZE - 1)] += 1
    return vector


class MockServer:
    """With ``logprobs=False`` it ignores that parameter. Above ``max_concurrency`` it responds with 429."""

    def __init__(
        self,
        override: Callable[[RecordedRequest], MockResponse | None] = lambda request: None,
        *,
        score_function: Callable[[RecordedRequest], dict[str, float]] = score_by_mention,
        logprobs: bool = True,
        latency: float = 0.0,
        max_concurrency: int | None = None,
    ):
        self.override, self.score_function, self.logprobs = override, score_function, logprobs
        self.latency, self.max_concurrency = latency, max_concurrency
        self.requests: list[RecordedRequest] = []
        self.input_tokens = self.output_tokens = self.in_flight = self.max_in_flight = 0
        self._text_counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._http_server = _HttpServer(("127.0.0.1", 0), _RequestHandler)
        self._http_server.mock = self
        self.host = f"127.0.0.1:{self._http_server.server_port}"
        self.url = f"http://{self.host}/v1"

    def __enter__(self):
        threading.Thread(target=self._http_server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http_server.shutdown()
        self._http_server.server_close()

    def handle_request(self, path: str, headers: dict[str, str], body: dict) -> MockResponse:
        """Record a request and build its response."""
        with self._lock:
            request = RecordedRequest(path, headers, body, len(self.requests), time.monotonic())
            request.repeat_count = self._text_counts[request.text]
            self._text_counts[request.text] += 1
            self.requests.append(request)
            if self.max_concurrency is not None and self.in_flight >= self.max_concurrency:
                return build_error_response(429, "Too many concurrent requests")
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            response = self.override(request) or MockResponse()
            if response.body is None and not response.drop_connection:
                build_body = self._build_embeddings if request.is_embedding else self._build_completion
                response = MockResponse(body=build_body(request, response), delay=response.delay)
                request.is_answered = True
            time.sleep(max(0.0, request.received_at + self.latency + response.delay - time.monotonic()))
            return response
        finally:
            with self._lock:
                self.in_flight -= 1

    def _record_tokens(self, input_tokens: int, output_tokens: int) -> None:
        with self._lock:
            self.input_tokens += input_tokens
            self.output_tokens += output_tokens

    def _build_embeddings(self, request: RecordedRequest, _: MockResponse) -> dict:
        """List the vectors in reverse, as clients must order them by ``index``."""
        texts = request.body["input"]
        input_tokens = sum(len(_split_tokens(text)) for text in texts)
        self._record_tokens(input_tokens, 0)
        data = [{"index": index, "embedding": embed_words(text)} for index, text in enumerate(texts)]
        return {"data": data[::-1], "usage": {"prompt_tokens": input_tokens, "total_tokens": input_tokens}}

    def _build_completion(self, request: RecordedRequest, response: MockResponse) -> dict:
        probabilities = {} if request.is_generation else self.score_function(request)
        content = _build_content(request, probabilities) if response.content is None else response.content
        input_tokens = len(_split_tokens(request.text)) + CHAT_TEMPLATE_TOKENS
        output_tokens = len(_split_tokens(content))
        self._record_tokens(input_tokens, output_tokens)
        if request.path.endswith("/messages"):
            stop_reasons = {"stop": "end_turn", "length": "max_tokens"}
            return {
                "content": [{"type": "text", "text": content}],
                "stop_reason": stop_reasons.get(response.finish_reason, response.finish_reason),
                "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
            }
        choice = {
            "message": {"content": content, **response.message},
            "finish_reason": response.finish_reason,
        }
        if self.logprobs and request.body.get("logprobs"):
            choice["logprobs"] = {
                "content": _build_logprobs(content, probabilities, request.body["top_logprobs"])
            }
        return {
            "choices": [choice],
            "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
        }


def _build_content(request: RecordedRequest, probabilities: dict[str, float]) -> str:
    if not probabilities:
        tag = hashlib.sha256(f"{request.text}{request.body.get('seed')}".encode()).hexdigest()[:4]
        return f"<START>Does the writer bring up subject {tag}, or something close to it?<END>"
    answer = max(probabilities, key=probabilities.get)
    if request.is_stated:
        percentages = {option: max(1, round(100 * value)) for option, value in probabilities.items()}
        reason = "The wording of the text points more to one of the options than it does to the others."
        return json.dumps({"reason": reason, "answer": answer, "confidences": percentages})
    return '{"answer": "' + answer + '"}'


def _build_logprobs(content: str, probabilities: dict[str, float], top_logprobs: int) -> list[dict]:
    """Return the token entries of a model that generates each option with its probability."""
    sequences = {
        _split_tokens('{"answer": "' + option + '"}'): value for option, value in probabilities.items()
    }
    tokens, entries = _split_tokens(content), []
    for index, token in enumerate(tokens):
        masses = Counter()
        for sequence, probability in sequences.items():
            if sequence[:index] == tokens[:index] and index < len(sequence):
                masses[sequence[index]] += probability
        masses = masses if token in masses else Counter({token: 1.0})
        logprobs = {candidate: math.log(mass / masses.total()) for candidate, mass in masses.most_common()}
        alternatives = [{"token": candidate, "logprob": logprob} for candidate, logprob in logprobs.items()]
        entries.append(
            {"token": token, "logprob": logprobs[token], "top_logprobs": alternatives[:top_logprobs]}
        )
    return entries


def _split_tokens(text: str) -> tuple[str, ...]:
    return tuple(TOKEN_PATTERN.findall(text))


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Ignore disconnections, which the tests cause deliberately."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.mock.handle_request(self.path, headers, body)
        if response.drop_connection:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        data = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
