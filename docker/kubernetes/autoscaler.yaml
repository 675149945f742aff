apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dreamshield
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: dreamshield }
  minReplicas: 2
  maxReplicas: 10
  # A replica has one worker, so one busy core of the two requested (50%) means that it is near its capacity.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 35 }
