# Open a Gitea issue for one task of an order.
schema_version: handfast.capability/v2
name: ticket
system: tracker
params: {repository: text, order_no: text, customer_no: text, task: text, assignee: text}
scope: "order {order_no}"
settle: 10

reads:
  tickets:
    kind: rest
    key: id
    path: /repos/service/{repository}/issues
    # With the brackets, a search for WO-1 does not also find WO-10, which is in another scope.
    params: {q: "[{order_no}]", state: all, type: issues}
    only: [number, title, body, assignee.login]

action:
  kind: http
  path: /repos/service/{repository}/issues
  json: {title: "[{order_no}] {task}", body: "For customer {customer_no}", assignees: ["{assignee}"]}
  refused: [422]
  busy: [429]

effects:
  ticket:
    read: tickets
    change: created
    match: {title: "[{order_no}] {task}"}
    expect: {body: "For customer {customer_no}", assignee.login: "{assignee}"}
    assigned: [number]
    facts: {ticket_no: number}
