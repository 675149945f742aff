# Build from the repository root:
#   CPU:   docker build -f docker/Dockerfile -t dreamshield .
#   CUDA:  docker build -f docker/Dockerfile -t dreamshield:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# The base may be any image with Python 3.14 and venv. PyTorch's CUDA wheels bring their own CUDA libraries.
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1

# PyTorch has a layer of its own, which outlives changes to the source.
COPY constraints.txt /opt/constraints.txt
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-deps --index-url "${TORCH_INDEX}" -c /opt/constraints.txt torch

COPY . /opt/source
RUN pip install --no-cache-dir -c /opt/constraints.txt "/opt/source[server]" \
    && useradd --uid 10001 --no-create-home shield

USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]

# Mount the bundle read-only at /bundle and set DREAMSHIELD_API_KEY. Arguments go to `dreamshield serve`.
ENTRYPOINT ["dreamshield", "serve", "/bundle", "--host", "0.0.0.0"]
