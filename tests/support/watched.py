"""A stand-in vLLM or SGLang server on loopback, whose answers a test sets."""

import json

from support.loopback import QuietHandler, http_server


def vllm_metrics(usage=0.25, running=3, waiting=0, preemptions=0, queries=1000, hits=400, blocks=2000, engine=0):
    labels = f'{{engine="{engine}",model_name="Qwen/Qwen3-8B"}}'
    config = f'block_size="16",cache_dtype="auto",engine="{engine}",gpu_memory_utilization="0.9"'
    return f"""\
# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{labels} {usage}
vllm:num_requests_running{labels} {running}
vllm:num_requests_waiting{labels} {waiting}
vllm:num_preemptions_total{labels} {preemptions}
vllm:num_preemptions_created{labels} 1.79e+09
vllm:prefix_cache_queries_total{labels} {queries}
vllm:prefix_cache_hits_total{labels} {hits}
vllm:cache_config_info{{{config},kv_cache_memory_bytes="None",num_gpu_blocks="{blocks}"}} 1.0
"""


class _Handler(QuietHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        answer = self.server.answers.get(self.path, 404)
        if callable(answer):
            return answer(self)
        body = b"" if isinstance(answer, int) else (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Length", len(body))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        return self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


def stand_in(metrics=None):
    """`answers` maps a path to text, to JSON, to a status, or to a function of the request's handler."""
    answers = {
        "/metrics": metrics or vllm_metrics(),
        "/hook": 200,
        "/version": {"version": "0.19.0"},
        "/v1/models": {"data": [{"id": "chat", "root": "Qwen/Qwen3-8B", "max_model_len": 8192}]},
    }
    return http_server(_Handler, answers=answers, asked=[], handle_error=lambda *arguments: None)
