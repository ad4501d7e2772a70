# The example topology on one machine. See docs/operator/sites.md.
#   handfast topology deploy/topology.yaml --out deploy/hosts
#   export HANDFAST_USER="$(id -u):$(id -g)"
#   docker compose --file deploy/compose.yaml up --build --detach
name: handfast

x-host: &host
  user: ${HANDFAST_USER:?Set it to the uid and gid that own deploy/hosts}
  working_dir: /host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nats: &nats
  <<: *host
  image: nats:2.10.27-alpine
  command: [nats-server, --config, nats.conf]

x-handfast: &handfast
  <<: *host
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  stop_grace_period: 2m  # Longer than the longest action's timeout, so that a stop drains.

services:
  hub-nats:
    <<: *nats
    volumes: ["./hosts/hub:/host"]
    networks:
      default:
        aliases: [hub.example.org]

  # A one-off that makes the streams. Also: docker compose run --rm operator doctor
  operator:
    <<: *handfast
    command: [streams]
    restart: on-failure
    volumes: ["./hosts/operator:/host"]
    depends_on: [hub-nats]

  hub:
    <<: *handfast
    command: [serve, admission, receipt, "--listen=0.0.0.0:9464"]
    volumes: ["./hosts/hub:/host"]
    depends_on:
      operator: {condition: service_completed_successfully}

  clinic-nats:
    <<: *nats
    volumes: ["./hosts/clinic:/host"]

  clinic:
    <<: *handfast
    command: [serve, executor, verifier, "--listen=0.0.0.0:9464"]
    volumes: ["./hosts/clinic:/host"]
    network_mode: service:clinic-nats  # A site's leaf node listens on loopback only.
    # For a secret under `secrets:`, set EMR_WRITE_TOKEN_FILE=/run/secrets/NAME in place of the variable itself.
    environment: [EMR_URL, EMR_WRITE_TOKEN, EMR_READ_TOKEN, EMR_DATABASE]
    depends_on:
      operator: {condition: service_completed_successfully}

  office-nats:
    <<: *nats
    volumes: ["./hosts/office:/host"]

  office:
    <<: *handfast
    command: [serve, executor, verifier, "--listen=0.0.0.0:9464"]
    volumes: ["./hosts/office:/host"]
    network_mode: service:office-nats
    environment: [BILLING_URL, BILLING_DATABASE]
    depends_on:
      operator: {condition: service_completed_successfully}

  # Put the parent, and all that it points at, in hosts/api. Callers trust hosts/api/tls/ca.pem.
  api:
    <<: *handfast
    command: [gateway, ./referral, "--host=0.0.0.0", "--tls-cert=tls/cert.pem", "--tls-key=tls/key.pem"]
    volumes: ["./hosts/api:/host"]
    ports: ["127.0.0.1:8471:8471"]
    environment: [CRM_TOKEN]
    depends_on:
      operator: {condition: service_completed_successfully}
