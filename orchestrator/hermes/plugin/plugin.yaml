name: triago
version: "1"
description: Has Triago decompose and specify Kanban cards, and adds /triago. `triago detach` removes it.
hooks:
  - pre_gateway_dispatch
