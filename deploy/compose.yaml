# llama.cpp behind tracetap, with Prometheus and Grafana: docker compose -f deploy/compose.yaml up -d
# Every port is published on loopback only.
name: tracetap

services:
  engine:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: [--hf-repo, "${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct-GGUF:Q8_0}",
              --host, 0.0.0.0, --port, "8000", --metrics]
    volumes: ["models:/root/.cache"]
    # The image's own check looks at port 8080.
    healthcheck:
      test: [CMD, curl, -fs, "http://127.0.0.1:8000/health"]
      start_period: 30m
    restart: unless-stopped

  tracetap:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [run, --config, /etc/tracetap/config.yaml]
    # Compose stops services in the reverse order, so streams end before the engine does.
    depends_on: [engine]
    stop_grace_period: 330s
    # Both pass through if they are set. Without the first, a secret is made and kept in the volume `state`.
    environment: [TRACETAP_SECRET, TRACETAP_TAIL_TOKEN]
    ports: ["127.0.0.1:8800:8800", "127.0.0.1:8801:8801"]
    volumes:
      # The folder, since a mounted file misses the edits of an editor that saves by renaming.
      - ./config:/etc/tracetap:ro
      - data:/var/lib/tracetap
      - state:/home/tracetap
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8801/readyz')"]
      start_period: 1m
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus,
              --enable-feature=exemplar-storage]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/tracetap/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/tracetap.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tracetap.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/tracetap.yaml:ro
      - ./grafana/dashboard.json:/etc/dashboards/tracetap.json:ro
    restart: unless-stopped

volumes:
  data:
  models:
  prometheus:
  state:
