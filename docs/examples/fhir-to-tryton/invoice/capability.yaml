# Draft an invoice with its lines in Tryton, for the party whose code is the patient's FHIR reference.
schema_version: handfast.capability/v2
name: invoice
system: billing
params:
  patient: text
  order_no: text
  lines: [{description: text, quantity: integer, price: decimal}]
scope: "{patient}"

reads:
  party:
    kind: sql
    key: id
    query: >
      select party.id, party.code, address.id as address
      from party_party party join party_address address on address.party = party.id
      where party.code = :patient
  books:
    kind: sql
    key: company
    query: >
      select company.id as company, company.currency, journal.id as journal,
             receivable.id as receivable, revenue.id as revenue, revenue.name as revenue_name
      from company_company company
      join account_journal journal on journal.code = 'REV'
      join account_account receivable on receivable.company = company.id and receivable.name = 'Main Receivable'
      join account_account revenue on revenue.company = company.id and revenue.name = 'Main Revenue'
  invoices:
    kind: sql
    key: id
    query: select * from account_invoice where party = :party.id
  lines:
    kind: sql
    key: id
    query: >
      select line.* from account_invoice_line line
      join account_invoice invoice on invoice.id = line.invoice where invoice.party = :party.id

identity:
  party: {code: "{patient}"}
  books: {revenue_name: Main Revenue}

action:
  kind: http
  path: /billing/   # The name of Tryton's database.
  json:
    id: 1
    method: model.account.invoice.create
    params:
      - - type: out
          reference: "{order_no}"
          party: "{party.id}"
          invoice_address: "{party.address}"
          company: "{books.company}"
          currency: "{books.currency}"
          journal: "{books.journal}"
          account: "{books.receivable}"
          lines:
            - - create
              - for_each: lines
                item:
                  description: "{item.description}"
                  quantity: "{item.quantity}"
                  unit_price: {__class__: Decimal, decimal: "{item.price.text}"}
                  company: "{books.company}"
                  currency: "{books.currency}"
                  account: "{books.revenue}"
      - company: "{books.company}"

effects:
  # Tryton accepts a reference twice. The check does not, before the save or after it.
  invoice:
    read: invoices
    change: created
    match: {reference: "{order_no}"}
    expect:
      party: "{party.id}"
      invoice_address: "{party.address}"
      company: "{books.company}"
      currency: "{books.currency}"
      journal: "{books.journal}"
      account: "{books.receivable}"
      type: out
      state: draft
    facts: {invoice_id: id}
  lines:
    read: lines
    change: created
    for_each: lines
    match: {invoice: "{invoice.id}", description: "{item.description}"}
    expect: {quantity: "{item.quantity}", unit_price: "{item.price}", account: "{books.revenue}"}
