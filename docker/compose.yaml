# Two replicas behind nginx:
#   BUNDLE=$PWD/cartpole.shield DREAMSHIELD_API_KEY=... docker compose -f docker/compose.yaml up --build
name: dreamshield

x-replica: &replica
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    DREAMSHIELD_API_KEY: ${DREAMSHIELD_API_KEY:?set DREAMSHIELD_API_KEY to the key that clients will send}
  volumes:
    - ${BUNDLE:?set BUNDLE to the absolute path of a bundle}:/bundle:ro
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped

services:
  shield-a: *replica
  shield-b: *replica
  nginx:
    image: nginx:1.28-alpine
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      shield-a: { condition: service_healthy }
      shield-b: { condition: service_healthy }
    restart: unless-stopped
