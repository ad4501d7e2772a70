approval: not_gated
systems:
  emr:
    act:  {url: "${FHIR_URL}"}
    read: {url: "${FHIR_URL}"}
  billing:
    act:  {url: "${TRYTON_URL}", basic: {user: admin, password: "${TRYTON_PASSWORD}"}}
    read: {database: "${TRYTON_DATABASE}"}
