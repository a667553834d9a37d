# One image for Airflow's services, the MLflow server and the initialisation. Build it from the repository's root.
FROM python:3.11.14-slim-bookworm

# Node runs the check of the tfjs target.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nodejs npm \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /tmp/coldchain/
COPY components /tmp/coldchain/components
COPY registry /tmp/coldchain/registry
RUN pip install --no-cache-dir --constraint /tmp/coldchain/constraints.txt \
        '/tmp/coldchain[all]' apache-airflow-providers-celery psycopg2-binary asyncpg \
    && rm -rf /tmp/coldchain

COPY dags /opt/coldchain/dags
COPY docker/initialise.py /opt/coldchain/docker/
RUN useradd --uid 50000 --create-home coldchain \
    && install --directory --owner coldchain /var/lib/coldchain/trusted /var/lib/coldchain/logins

USER 50000
WORKDIR /home/coldchain
ENV AIRFLOW_HOME=/home/coldchain/airflow
CMD ["coldchain", "--help"]
