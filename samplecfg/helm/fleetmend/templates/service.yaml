apiVersion: v1
kind: Service
metadata: {{- include "fleetmend.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "fleetmend.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
