"""A stand-in vLLM or SGLang server on loopback, whose answers a test sets."""

import json
import time
from math import inf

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


# As vLLM 0.36 has them, up to 20 s.
TTFT_BOUNDS_S = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0)
TPOT_BOUNDS_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0)


H100_BLOCKS = 24_000
"""About what the stand-in's model and settings get on that card."""


def histogram(name, labels, bounds, counts):
    """`counts` has pairs of a value and how often it was observed."""
    below = {bound: sum(count for value, count in counts if value <= bound) for bound in (*bounds, inf)}
    lines = [
        f'{name}_bucket{{le="{bound}",{labels}}} {count}'.replace('"inf"', '"+Inf"') for bound, count in below.items()
    ]
    total = sum(value * count for value, count in counts)
    return "\n".join([*lines, f"{name}_count{{{labels}}} {below[inf]}", f"{name}_sum{{{labels}}} {total}\n"])


def answered(count, ttft_s=0.2, tpot_s=0.02, input_len=1000, output_len=200):
    """So many requests that are all alike."""
    return {"count": count, "ttft_s": ttft_s, "tpot_s": tpot_s, "input_len": input_len, "output_len": output_len}


def vllm_requests(*served, engine=0):
    """The histograms of a vLLM that has `answered` these since it started."""
    labels = f'engine="{engine}",model_name="Qwen/Qwen3-8B"'
    families = [
        ("time_to_first_token_seconds", TTFT_BOUNDS_S, "ttft_s"),
        ("request_time_per_output_token_seconds", TPOT_BOUNDS_S, "tpot_s"),
        ("request_prompt_tokens", (1.0, 10.0, 100.0, 1000.0), "input_len"),
        ("request_generation_tokens", (1.0, 10.0, 100.0, 1000.0), "output_len"),
    ]
    return "".join(
        histogram(f"vllm:{name}", labels, bounds, [(each[figure], each["count"]) for each in served])
        for name, bounds, figure in families
    )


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


def stand_in(metrics=None, address=("127.0.0.1", 0)):
    """`answers` maps a path to text, to JSON, to a status, or to a function of the request's handler."""
    answers = {
        "/metrics": metrics or vllm_metrics(),
        "/hook": 200,
        "/version": {"version": "0.19.0"},
        "/v1/models": {"data": [{"id": "chat", "root": "Qwen/Qwen3-8B", "max_model_len": 8192}]},
    }
    return http_server(_Handler, address, answers=answers, asked=[], handle_error=lambda *arguments: None)


def store_hours(server, rates, **latencies):
    """One busy hour on each of the last days, the newest last, and a quiet sample of this minute."""
    from kvdash.fleet.history.services.sampling import sample_figures
    from kvdash.fleet.models import Sample, Series
    from kvdash.fleet.watching.scraping import read_metrics

    series, now_s = Series.objects.get_or_create(server=server)[0], int(time.time())
    gauges = dict.fromkeys(("usage", "running", "waiting", "peak_usage", "peak_running", "peak_waiting"), 0.1)
    Sample.objects.get_or_create(gauges, series=series, step_s=5, start_s=now_s // 5 * 5)
    for day, rate in enumerate(rates):
        times = {name: values[day] for name, values in latencies.items()}
        [reading] = read_metrics(vllm_metrics(hits=0) + vllm_requests(answered(int(3600 * rate), **times))).readings
        start_s = (now_s // 3600 - 24 * (len(rates) - 1 - day)) * 3600
        figures = sample_figures(reading.counters, 3600) | gauges | {"readings": 720, "peak_request_rate": rate}
        Sample.objects.create(series=series, step_s=3600, start_s=start_s, **figures)
