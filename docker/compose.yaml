# Airflow on Celery, MLflow, PostgreSQL, Redis and SeaweedFS on one machine. See docs/airflow.md.
# `make test-integration` reads the commands, settings and health checks of Coldchain's images from this file.
name: coldchain

x-orchestrator: &orchestrator
  image: coldchain/orchestrator:0.2.0
  pull_policy: never
  init: true
  restart: unless-stopped

x-builder: &builder
  <<: *orchestrator
  image: coldchain/builder:0.2.0

x-private: &private
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  AWS_EC2_METADATA_DISABLED: "true"
  DO_NOT_TRACK: "true"

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run python3 docker/make_secrets.py}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}

x-mlflow-settings: &mlflow-settings
  MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://coldchain:${POSTGRES_PASSWORD:?}@postgres:5432/mlflow
  AWS_ENDPOINT_URL: http://seaweedfs:8333
  AWS_DEFAULT_REGION: us-east-1

x-airflow-settings: &airflow-settings
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__DAGS_FOLDER: /opt/coldchain/dags
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?}
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /var/lib/coldchain/logins/passwords.json
  AIRFLOW__API__SECRET_KEY: ${API_SECRET:?}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://coldchain:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
  AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg2://coldchain:${POSTGRES_PASSWORD:?}@postgres:5432/airflow
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: "2"
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "30" # how soon a dead worker's task is tried again
  COLDCHAIN_CONFIG: /etc/coldchain/coldchain.toml
  COLDCHAIN_TRUSTED_KEYS: /var/lib/coldchain/trusted

x-airflow: &airflow
  <<: *orchestrator
  environment:
    <<: [*private, *airflow-settings]
  volumes:
    - ./recipes:/etc/coldchain:ro
    - trusted:/var/lib/coldchain/trusted:ro
  depends_on:
    initialise: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-health: &health
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 90s

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: coldchain
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: { <<: *health, test: [CMD, pg_isready, --host, 127.0.0.1, --username, coldchain] }

  redis:
    image: redis:8.8.0
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck: { <<: *health, test: [CMD, redis-cli, ping] }

  seaweedfs:
    image: chrislusf/seaweedfs:4.18 # earlier releases let every racer win a conditional write
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      - -ip=seaweedfs
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=256
      - -volume.max=0
      - -s3
      - -s3.port.iceberg=0
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["seaweedfs:/data"]
    healthcheck: { <<: *health, test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"] }

  initialise:
    <<: *builder
    build: { context: .., dockerfile: docker/Dockerfile, target: builder }
    restart: "no"
    command: [python, /opt/coldchain/docker/initialise.py]
    environment:
      <<: [*private, *airflow-settings, *mlflow-settings, *s3]
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?}
      MLFLOW_URL: http://mlflow:5000
      MLFLOW_UI_URL: http://127.0.0.1:5000
    volumes: ["trusted:/var/lib/coldchain/trusted", "logins:/var/lib/coldchain/logins"]
    depends_on:
      postgres: { condition: service_healthy }
      seaweedfs: { condition: service_healthy }

  mlflow:
    <<: *builder # which has MLflow's server
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --artifacts-destination=s3://mlflow
      - --allowed-hosts=mlflow:5000,127.0.0.1:5000,localhost:5000
    environment:
      <<: [*private, *mlflow-settings, *s3]
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      initialise: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  api-server:
    <<: *airflow
    build: { context: .., dockerfile: docker/Dockerfile, target: orchestrator }
    command: [airflow, api-server, --host=0.0.0.0, --port=8080]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["logins:/var/lib/coldchain/logins"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/version')"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck: { <<: *health, test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local] }

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck: { <<: *health, test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local] }

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck: { <<: *health, test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local] }

  worker:
    <<: [*builder, *airflow]
    command: [airflow, celery, worker]
    deploy: { replicas: 2 }
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping -d "celery@$$(hostname)"

volumes:
  postgres:
  seaweedfs:
  trusted:
  logins:
