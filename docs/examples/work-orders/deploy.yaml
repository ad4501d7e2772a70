approval: not_gated
patience: 900
systems:
  billing:
    act:  {url: "${BILLING_URL}"}
    read: {url: "${BILLING_URL}"}
  tracker:
    act:  {url: "${GITEA_URL}/api/v1", headers: {Authorization: "token ${GITEA_WRITE_TOKEN}"}}
    read: {url: "${GITEA_URL}/api/v1", headers: {Authorization: "token ${GITEA_READ_TOKEN}"}}
