# Two targets: `head` (web and beat, with no torch) and `worker` (a GPU host).
# torch's wheel carries CUDA's libraries, so the worker needs only the host's driver and the NVIDIA container toolkit.

FROM python:3.11-slim AS base
ENV KVDASH_HOME=/data HF_HOME=/data/huggingface PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 kvdash && install -d -o kvdash -g kvdash -m 700 /data
COPY requirements.txt /opt/kvdash/
VOLUME /data
ENTRYPOINT ["kvdash"]

FROM base AS wheel
RUN pip install -c /opt/kvdash/requirements.txt hatchling
COPY . /source
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source

FROM base AS worker
# Triton compiles a small launcher for each kernel at run time.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
COPY --from=wheel /wheel /opt/kvdash/
RUN pip install -c /opt/kvdash/requirements.txt "$(echo /opt/kvdash/*.whl)[engine]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
HEALTHCHECK --start-period=60s CMD ["kvdash", "health"]
CMD ["worker"]

FROM base AS head
COPY --from=wheel /wheel /opt/kvdash/
RUN pip install -c /opt/kvdash/requirements.txt /opt/kvdash/*.whl
USER 10001
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
CMD ["web", "--host", "0.0.0.0"]
