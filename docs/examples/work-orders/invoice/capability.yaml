# Invoice an order. The app gives the invoice its number.
schema_version: handfast.capability/v2
name: invoice
system: billing
params: {order_no: text, customer_id: integer, plan: text, amount: decimal}
scope: "order {order_no}"
settle: 10

reads:
  invoices: {kind: rest, key: id, path: /invoices/, params: {order_no: "{order_no}"}, records: results}

action:
  kind: http
  path: /invoices/
  json: {order_no: "{order_no}", customer: "{customer_id}", plan: "{plan}", amount: "{amount}"}
  refused: [400]
  busy: [429]

effects:
  invoice:
    read: invoices
    change: created
    match: {order_no: "{order_no}"}
    expect: {customer: "{customer_id}", plan: "{plan}", amount: "{amount}"}
    assigned: [number]
    facts: {invoice_no: number}
