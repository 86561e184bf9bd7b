# Written for the oldest release that is tested. Each path starts with the end user, who stands for one story.
credentials:
  static: {bearer: {env: FIRST_SECRET}}
  rotating:
    oauth2: {grant: refresh_token, token_url: "${UPSTREAM}/token", client_id: reach, refresh_token: {env: FIRST_SECRET}}

connectors:
  shop: {http: {base_url: "${UPSTREAM}"}}
  stock: {http: {base_url: "${UPSTREAM}"}}
  bank: {http: {base_url: "${UPSTREAM}"}, credential: static}
  crm: {http: {base_url: "${UPSTREAM}"}, credential: rotating}
  legacy: {http: {base_url: "${UPSTREAM}"}, health: {capability: legacy.ping, every: 1s, failures: 1}}
  hooks: {webhook: {signature: {header: X-Hub-Signature-256, secret: {env: HOOK_SECRET}}}}

capabilities:
  orders.get: &query
    kind: query
    connector: shop
    description: Read one order.
    input: {type: object, properties: {id: {type: string, default: one}}}
    request: {path: "/orders/{context.user}/{id}"}
    loop_guard: false
  orders.priced: {<<: *query, description: Value an order., cost: 0.25}
  orders.limited: {<<: *query, description: Audit an order., rate_limit: 2/hour per context.user}
  orders.paused: {<<: *query, description: Trace an order.}
  orders.forgotten: {<<: *query, description: Archive of orders.}
  orders.typed: {<<: *query, description: Count an order., output: {type: integer}}
  orders.open: {kind: query, connector: shop, description: List open orders., request: {path: /open}}
  bank.balance: {<<: *query, connector: bank, description: Read the balance.}
  crm.contact: {<<: *query, connector: crm, description: Read a contact.}
  legacy.ping: {kind: query, connector: legacy, description: Ping., request: {path: /ping}, timeout: 5m}
  stock.level: {<<: *query, connector: stock, description: Read the stock., cache: {ttl: 1h, tags: ["item:{id}"]}}

  orders.place: &action
    kind: action
    connector: shop
    description: Place an order.
    input: {type: object, properties: {id: {type: string, default: one}, amount: {type: number, default: 1}}}
    request: {method: POST, path: "/place/{context.user}/{id}", json: {amount: "{amount}"}}
    loop_guard: false
  orders.refund: {<<: *action, description: Refund an order., approval: {reason: Money leaves.}}
  orders.credit: {<<: *action, description: Credit an order., quotas: {amount: 100/month per context.user}}
  stock.take: {<<: *action, connector: stock, description: Take stock., invalidates: ["item:{id}"]}
  orders.export:
    <<: *action
    description: Export orders.
    job:
      poll: {capability: orders.get, params: {id: "{result.id}"}, every: 200ms}
      done_when: {result.state: done}
      extract: result.file
  rooms.book:
    <<: *action
    description: Book a room.
    request: {method: POST, path: "/book/{context.user}/{id}"}
    undo: {capability: rooms.cancel, params: {id: "{result.booking}"}}
  rooms.cancel: {<<: *action, description: Cancel a booking., request: {method: POST, path: "/cancel/{context.user}/{id}"}}
  rooms.confirmation: {<<: *query, description: Read a confirmation., timeout: 5m}
  meetings.arrange:
    kind: action
    description: Book a room, and order lunch.
    input: {type: object, properties: {room: {type: string}}}
    steps:
      - {id: booked, capability: rooms.book, params: {id: "{room}"}}
      - {id: confirmed, capability: rooms.confirmation}
      - {id: lunch, capability: orders.place, params: {id: "{steps.booked.booking}"}}
    output: {booking: "{steps.booked.booking}", lunch: "{steps.lunch.path}"}

  orders.placed:
    kind: subscription
    connector: hooks
    description: An order was placed.
    input: {type: object, properties: {shop: {type: string}}}
  orders.changed:
    kind: subscription
    description: An open order changed.
    events: {poll: {capability: orders.open, every: 1s, items: orders, key: id}}

agents:
  support:
    allow: [{capability: "*", actions: true}]
    budget: 1.00/month per context.user
    run_budget: 0.50
    writes_to: [analyst]
  analyst:
    provides: [analyst.*]
  intern:
    allow: [{capability: orders.place}]
