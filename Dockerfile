# One image holds reach-control-plane, reach-sidecar and reach. It writes only to /tmp and to --state-dir.
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY agent_reach agent_reach
COPY control_plane control_plane
COPY sidecar sidecar
RUN python -m venv /opt/installer && /opt/installer/bin/pip install --quiet --constraint requirements.lock uv
# Compiled now, because with a read-only root every start and every probe would compile again.
RUN python -m venv --without-pip /opt/agent-reach \
    && /opt/installer/bin/uv pip install --quiet --python /opt/agent-reach --compile-bytecode --link-mode copy \
       --constraint requirements.lock ".[a2a,mcp,mysql,nats,postgresql,websocket]"

FROM python:3.11-slim
COPY --from=build /opt/agent-reach /opt/agent-reach
ENV PATH=/opt/agent-reach/bin:$PATH

# --build-arg EMBEDDING_MODEL=Xenova/all-MiniLM-L6-v2 bakes that model in. Otherwise each replica downloads it.
ARG EMBEDDING_MODEL=
ARG BAKED=${EMBEDDING_MODEL:+/opt/models}
ENV HF_HUB_CACHE=${BAKED:-/tmp/models} REACH_EMBEDDING_MODEL=$EMBEDDING_MODEL
RUN if [ -n "$BAKED" ]; then \
      python -c "import sys; from agent_reach.runtime.embedding.onnx_model import OnnxModel; OnnxModel(sys.argv[1])" \
        "$EMBEDDING_MODEL" && chmod -R a+rX "$BAKED"; \
    fi

ENV HOME=/tmp
WORKDIR /tmp
USER 10001:10001
CMD ["reach-control-plane"]
