# By page: the entries and keys that its examples leave out.
shared:
  - &shop {shop: {http: {base_url: "https://shop.example.com"}}}
  - &query {kind: query, description: A query., connector: shop, request: {path: /}, input: {properties: {id: {}}}}
  - &action {kind: action, description: An action., connector: shop, request: {method: POST}, input: {properties: {id: {}}}}

guide/catalog.md:
  connectors: *shop
  capabilities:
    response: *query
    tickets.create: {<<: *action, input: {properties: {project: {}, subject: {}}}}

guide/safe-actions.md:
  connectors: *shop
  capabilities:
    orders.get: {<<: *query, input: {properties: {order: {}}}}
    orders.refund:
      <<: *action
      input: {properties: {order: {}, amount: {type: number}}}
      request: {method: POST, json: {reference: "{idempotency_key}"}}
    refunds.search: {<<: *query, input: {properties: {reference: {}}}}

reference/actions.md:
  connectors: *shop
  capabilities:
    refunds.search: {<<: *query, input: {properties: {reference: {}}}}

reference/audit.md:
  connectors: *shop
  capabilities: {orders.get: *query}

reference/cache.md:
  connectors: *shop
  capabilities: {orders.get: *query, orders.list: *query, orders.cancel: *action}

reference/catalog.md:
  connectors:
    gitea: {http: {base_url: "http://127.0.0.1:3000"}}
  capabilities:
    gitea.repoMergePullRequest: {kind: action, connector: gitea, description: Merge., request: {method: POST, path: /}}

reference/events.md:
  connectors:
    <<: *shop
    shop-hooks: {webhook: {signature: {scheme: standard, secret: {env: SECRET}}}}

reference/guards.md:
  connectors: *shop
  capabilities:
    tickets.get: *query
    tickets.set_status: {<<: *action, input: {properties: {id: {}, status: {}}}}
    orders.refund: {<<: *action, input: {properties: {amount: {type: number}}}}

reference/http.md:
  connectors: *shop
  capabilities:
    request: *query
    paging:
      <<: *query
      input: {properties: {page: {}, after: {}, starting_after: {}, offset: {}}}
      request: {query: {page: "{page}", after: "{after}", starting_after: "{starting_after}", offset: "{offset}"}}
    batch: {<<: *action, input: {properties: {ids: {type: array}}}, request: {method: POST, json: "{ids}"}}
    reports.export_state: *query

reference/kubernetes.md:
  connectors: *shop
  capabilities: {tickets.get: *query}

reference/parameters.md:
  connectors: *shop
  capabilities:
    clean: &order
      <<: *query
      input:
        properties:
          {order_no: {}, due: {}, status: {}, quarter: {}, user: {}, lines: {items: {properties: {price: {}, sku: {}}}}}
    mapping: *order
    variants: {<<: *order, request: {}}
    example_calls: *order
    archive.order: *query

reference/policy.md:
  connectors: {<<: *shop, warehouse: {sql: {url: "sqlite:///warehouse.db"}}}
  capabilities:
    tickets.get: *query
    tickets.create: {<<: *action, input: {properties: {project: {}}}}
    orders.get: {<<: *query, input: {properties: {customer_id: {}}}, request: {path: "/{customer_id}"}}

reference/recovery.md:
  connectors: {<<: *shop, tickets: {http: {base_url: "https://tickets.example.com"}}}
  capabilities:
    response: *query
    tickets.get: *query
    tickets.ping: {<<: *query, connector: tickets}
    replica.ticket: {<<: *query, input: {properties: {number: {}}}}

reference/resolve.md:
  connectors: *shop
  capabilities: {tickets.get: *query}

reference/results.md:
  connectors: *shop
  capabilities: {tickets.search: *query}

reference/workflows.md:
  connectors: *shop
  capabilities:
    rooms.find: {<<: *query, input: {properties: {day: {}}}}
    rooms.book:
      <<: *action
      input: {properties: {room: {}, day: {}}}
      undo: {capability: rooms.cancel, params: {id: "{result.id}"}}
    rooms.cancel: *action
    mail.send: {<<: *action, input: {properties: {to: {}, subject: {}, text: {}}}}
