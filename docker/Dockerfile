# Two images, to be built from the repository's root with --target orchestrator or --target builder.
# BASE is any Debian or Ubuntu image whose python3 is 3.11 to 3.13 and has the venv module.
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS common
RUN python3 -m venv /opt/coldchain/venv \
    && /opt/coldchain/venv/bin/pip install --no-cache-dir uv \
    && useradd --uid 50000 --create-home coldchain \
    && install --directory --owner coldchain /var/lib/coldchain/trusted /var/lib/coldchain/logins
ENV VIRTUAL_ENV=/opt/coldchain/venv \
    PATH=/opt/coldchain/venv/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin \
    AIRFLOW_HOME=/home/coldchain/airflow
COPY pyproject.toml constraints.txt README.md /opt/coldchain/
COPY skinny /opt/coldchain/skinny
COPY components /opt/coldchain/components
COPY registry /opt/coldchain/registry
COPY dags /opt/coldchain/dags
COPY docker/initialise.py /opt/coldchain/docker/
WORKDIR /home/coldchain
CMD ["coldchain", "--help"]

# Airflow's services, and the workers that sign, promote, deploy and audit. It has no TensorFlow.
FROM common AS orchestrator
ARG UV_NO_CACHE=true
RUN uv pip install --compile-bytecode --link-mode copy --constraint /opt/coldchain/constraints.txt \
    '/opt/coldchain/skinny[airflow]' apache-airflow-providers-celery psycopg2-binary asyncpg
USER 50000

# The workers that train, freeze, convert and check. Node runs the check of the tfjs target.
FROM common AS builder
ARG UV_NO_CACHE=true
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nodejs npm \
    && rm -rf /var/lib/apt/lists/* \
    && uv pip install --compile-bytecode --link-mode copy --constraint /opt/coldchain/constraints.txt \
        '/opt/coldchain[all]' apache-airflow-providers-celery psycopg2-binary asyncpg
USER 50000
