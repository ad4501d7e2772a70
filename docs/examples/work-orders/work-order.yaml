schema_version: handfast.process-contract/v1
name: work-order
inputs:
  billable: boolean
  tasks: [{task: text, assignee: text}]
children:
  - {name: account, bundle: account, envelope: admissions/account.json}
  - {name: customer, bundle: customer, envelope: admissions/customer.json}
  - {name: ticket, bundle: ticket, envelope: admissions/ticket.json}
  - {name: invoice, bundle: invoice, envelope: admissions/invoice.json}
handoffs:
  - account.account_id=customer.account_id
  - account.repository=ticket.repository
  - customer.customer_no=ticket.customer_no
  - customer.customer_id=invoice.customer_id
for_each: {ticket: tasks}
when: {invoice: {billable: true}}
outputs: [customer.customer_no, ticket.ticket_no, invoice.invoice_no]
