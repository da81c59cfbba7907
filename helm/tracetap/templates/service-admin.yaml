{{- /* Apart from the traffic Service, so that exposing that one never exposes /tail. */ -}}
apiVersion: v1
kind: Service
metadata: {{- include "tracetap.metadata" (list . "-admin" (include "tracetap.selector" . | fromYaml)) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tracetap.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ include "tracetap.adminPort" . }}}
