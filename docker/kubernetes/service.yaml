apiVersion: v1
kind: Service
metadata:
  name: dreamshield
spec:
  selector: { app: dreamshield }
  ports:
    - { name: http, port: 8000, targetPort: http }
