# Requests that no user made. A rule here must be one that no real user's request can meet.
- name: kubernetes_probe
  user_agent: kube-probe/
- name: load_balancer
  user_agent: [ELB-HealthChecker, GoogleHC/, Envoy/HC, Consul Health Check, Amazon-Route53-Health-Check,
               Azure Traffic Manager Endpoint Monitor, Cloudflare-Healthchecks, Cloudflare-Traffic-Manager]
- name: monitor
  user_agent: [Blackbox Exporter, Blackbox-Exporter, Prometheus/, UptimeRobot, Uptime-Kuma, Pingdom,
               StatusCake, Site24x7, Better Uptime, Better Stack, Checkly/, Gatus/, Datadog/Synthetics,
               DatadogSynthetics, Datadog Agent/, NewRelicPinger, GoogleStackdriverMonitoring,
               synthetic-monitoring-agent, check_http/, Zabbix]
- name: probe_header
  header: [x-health-check, x-healthcheck, x-synthetic-test, k-kubelet-probe, k-network-probe,
           x-newrelic-synthetics, "x-datadog-origin: synthetics"]
- name: probe_path
  path: [/health/*, /healthz/*]
- name: probe_text
  text: [health check, healthcheck, health_check, health-check, liveness probe, readiness probe,
         test from litellm, 健康检查]
- name: one_token_ping
  text: [ping]
  max_tokens: 1
