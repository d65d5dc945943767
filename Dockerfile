# Worker images with the models inside. Targets: cpu, cuda, and launcher for a Dataflow Flex Template.
# Python and Beam must have the versions that the job is launched with.
ARG PYTHON_VERSION=3.14
ARG BEAM_VERSION=2.79.0

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam

# pycld2 has no wheel for this Python, and the slim image has no compiler.
FROM python:${PYTHON_VERSION} AS compiler
RUN python -m pip wheel --quiet --no-deps --wheel-dir wheels pycld2

FROM python:${PYTHON_VERSION}-slim AS base
ARG BEAM_VERSION
ENV ORT_DISABLE_TELEMETRY=1
COPY --from=beam /opt/apache/beam /opt/apache/beam
WORKDIR /opt/combo-beam
COPY . .
COPY --from=compiler /wheels wheels
RUN python -m pip install --quiet --no-cache-dir uv
# A CPU runs the network without torch, which would add several GB.
RUN printf 'torch\ntransformers\n' > without.txt && python -m uv pip install --quiet --no-cache --system-certs --compile-bytecode \
    --python python --find-links wheels --excludes without.txt ".[gcp,s3]" "apache-beam==${BEAM_VERSION}"
# Checks the model and compiles its loops, which takes a long text, so that no worker has to.
RUN seq --format "Dog %g and a cat bark at it." 3000 | combo-beam parse > /dev/null
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false
ENTRYPOINT ["/opt/apache/beam/boot"]

FROM base AS cuda
RUN python -m uv pip install --quiet --no-cache --system-certs --python python torch transformers
# Where Dataflow and Kubernetes mount the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM base AS launcher
# The launcher is one program, whatever Python its own image has.
COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/combo-beam/deploy/dataflow/flex_template.py
ENTRYPOINT ["/opt/google/dataflow/python_template_launcher"]

FROM base AS cpu
