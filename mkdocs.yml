site_name: Handfast
site_description: Hand work between systems of record.
site_dir: build/manual
strict: true
use_directory_urls: false  # So that the folder opens without a server.
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
hooks: [tests/docs/hooks.py]
watch: [contracts, events, services]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [manual.css]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [contracts, events, services]
          options:
            heading_level: 3
            filters: ["!^_", "!^model_config$"]
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - README.md
  - promises.md
  - Authors:
      - tutorial.md
      - author/learn.md
      - author/steps.md
      - author/waiting.md
      - author/recipes.md
      - author/browser.md
      - author/qualification.md
      - author/parents.md
      - author/processes-v1.md
      - author/openadapt.md
      - author/plugins.md
      - examples/work-orders/README.md
      - examples/fhir-to-tryton/README.md
  - Coordinators:
      - coordinator/README.md
      - coordinator/worklists.md
      - coordinator/people.md
      - coordinator/console.md
  - Operators:
      - operator/README.md
      - operator/systems.md
      - operator/sites.md
      - operator/console.md
      - operator/gateway.md
      - operator/operations.md
      - operator/monitoring.md
      - operator/trouble.md
      - operator/backup.md
      - operator/archiving.md
      - operator/upgrade.md
  - Auditors:
      - auditor/README.md
      - auditor/auditing.md
  - Reference:
      - reference/commands.md
      - reference/configuration.md
      - reference/codes.md
      - reference/python.md
      - reference/capabilities.md
      - reference/checks.md
      - reference/http-reads.md
      - reference/databases.md
      - reference/code.md
      - reference/browser.md
      - reference/learning.md
      - reference/trials.md
      - reference/parents.md
      - reference/openadapt.md
      - reference/spreadsheets.md
      - reference/decisions.md
      - reference/connections.md
      - reference/topology.md
      - reference/web.md
      - reference/monitoring.md
      - reference/restores.md
      - reference/limits.md
      - reference/log-format.md
      - reference/lifecycles.md
      - reference/evidence.md
  - Design:
      - architecture.md
      - proofs.md
      - performance.md
