# A team's daemon on a GPU box. Build it from the top of the repository; docs/guide/team.md has the steps.
# PyTorch's wheels bring CUDA's libraries, and NVIDIA's container toolkit brings the driver.
FROM python:3.11-slim-bookworm

# Triton compiles its launchers at run time.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 7411 --home-dir /var/lib/kogd kogd && install -d -o kogd -g kogd -m 700 /var/lib/kogd

WORKDIR /usr/src/kogd
COPY pyproject.toml README.md LICENSE ./
COPY requirements requirements/
COPY comm comm/
COPY engine engine/
COPY kernels kernels/
COPY kogd kogd/
COPY lsp lsp/
RUN --mount=type=cache,target=/root/.cache/pip pip install --constraint requirements/constraints.txt ".[engine]"

USER kogd
WORKDIR /var/lib/kogd
ENV KOGD_HOME=/var/lib/kogd HF_HOME=/var/lib/kogd/models KOGD_LISTEN=tcp://0.0.0.0:7411 KOGD_HTTP=0.0.0.0:8012
VOLUME /var/lib/kogd
EXPOSE 7411 8012
HEALTHCHECK --timeout=40s CMD ["kogd", "status"]
CMD ["kogd", "serve"]
