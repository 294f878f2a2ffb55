# A team's daemon on a GPU box. docs/guide/team.md has the steps.
name: kogd

services:
  kogd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    stop_grace_period: 60s  # keep this above drain_timeout
    shm_size: 1gb  # for tensor parallelism
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports:
      - "7411:7411"
      - "127.0.0.1:8012:8012"  # plain HTTP is not encrypted, so it stays on this machine
    volumes:
      - state:/var/lib/kogd  # keys, models and compiled kernels
      - ./config:/etc/xdg/kogd:ro  # the folder, since a mount of the file would miss an editor's new copy
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  state:
