apiVersion: 1
providers:
  - name: tracetap
    type: file
    options: {path: /etc/dashboards}
