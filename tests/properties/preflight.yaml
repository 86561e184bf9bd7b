connectors:
  shop: {http: {base_url: "${URL}"}}
  steady: {http: {base_url: "${URL}"}}
  broken: {http: {base_url: "${URL}"}, breaker: {failures: 1000000}}

capabilities:
  plain: &query
    kind: query
    connector: shop
    description: One request.
    input: &input
      type: object
      properties:
        ids: {type: array, items: {type: integer}, default: []}
        next_steps: {type: array, items: {type: integer}, default: []}
        amount: {type: number, default: 1}
        code: {type: string}
        page: {type: integer}
    request: &get {path: /get, query: {page: "{page}"}}
    cost: 0.008
    loop_guard: false
  hidden: {<<: *query, cost: 0.003}
  paused: {<<: *query}
  forbidden: {<<: *query}
  picky: {<<: *query, cost: 0.002}
  personal: {<<: *query, rate_limit: 1000/s per context.team}
  sensitive: {<<: *query, approval: {when: {"params.amount > `5`": true}}}
  batched: {<<: *query, batch: &batch {param: ids, size: 2, pause: 1ms}}
  paged: {<<: *query, request: {path: /pages, query: {page: "{page}"}}, paging: {by: page, param: page, max_pages: 3}}
  falling: {<<: *query, fallback: [{capability: hidden}]}
  fallen: {<<: *query, connector: broken, request: {path: /down}, retry: {attempts: 1}, fallback: [{capability: hidden}]}
  cached: {<<: *query, connector: steady, batch: *batch, cache: {ttl: 1h}}
  varied: &varied
    kind: query
    connector: shop
    description: A variant, or another query.
    input: *input
    cost: 0.03
    loop_guard: false
    variants:
      - {when_given: [code], capability: picky}
      - {when_given: [next_steps], capability: forbidden}
      - {when_given: [ids], capability: batched}
      - {request: *get}
  varied.batched: {<<: *varied, batch: *batch}
  varied.through:
    <<: *varied
    cost: 0.005
    variants: [{when_given: [code], request: {path: /nothing}, fall_through: true}, {request: *get}]

  pay: &action
    <<: *query
    kind: action
    request: {method: POST, path: /pay}
    quotas: {amount: 10/month per context.user}
    approval: {when: {"params.amount > `5`": true}}
  pay.batched: {<<: *action, batch: *batch}
  pay.checked:
    <<: *action
    preconditions:
      - {capability: batched, params: {ids: "{ids}"}, require: {"length(result) > `0`": true}}
      - {capability: picky, params: {amount: "{amount}"}, when: {params.code: a}, require: {result.ok: true}}
      - {capability: paused, when: {params.code: b}, require: {result.ok: true}}
  pay.watched:
    <<: *action
    approval: false
    preconditions: [{capability: sensitive, params: {amount: "{amount}"}, require: {result.ok: true}}]
  export: &job
    <<: *query
    kind: action
    request: {method: POST, path: /pay}
    job: {poll: {capability: hidden, every: 50ms}, done_when: {result.ok: true}}
  export.unfollowed: {<<: *job, job: {poll: {capability: forbidden}, done_when: {result.ok: true}}}

  flow.each: &flow
    kind: action
    description: Steps.
    input: *input
    loop_guard: false
    steps:
      - {id: each, capability: picky, for_each: params.next_steps, max_items: 4, params: {amount: "{item}"}}
  flow.pay:
    <<: *flow
    cost: 0.001
    steps:
      - {id: read, capability: batched, params: {ids: "{ids}"}, when: {params.code: a}}
      - {id: pay, capability: pay, for_each: params.next_steps, params: {amount: "{item}"}}
  flow.nested:
    <<: *flow
    steps:
      - {id: inner, capability: flow.each, params: {next_steps: "{next_steps}"}}
      - {id: other, capability: varied, params: {ids: "{ids}", code: "{code}"}}
  flow.dependent:
    <<: *flow
    steps:
      - {id: first, capability: hidden}
      - {id: parts, capability: batched, params: {ids: "{ids}", code: "{steps.first.code}"}}
      - {id: found, capability: picky, for_each: steps.first.two, max_items: 2, params: {amount: "{item}"}}
      - {id: maybe, capability: hidden, for_each: params.next_steps, when: {steps.first.ok: true, params.code: a}}
  flow.paused: {<<: *flow, steps: [{id: first, capability: plain}, {id: second, capability: paused}]}

agents:
  capped: &agent
    allow:
      - {capability: "p*", actions: true}
      - {capability: "flow.*", actions: true}
      - {capability: "export*", actions: true}
      - {capability: "varied*"}
      - {capability: batched, max_cost: 0.035}
      - {capability: "fall*"}
      - {capability: cached}
      - {capability: sensitive}
      - {capability: hidden, direct: false}
      - {capability: picky, params: {amount: {maximum: 6}}}
    max_cost: 0.02
  budgeted: {<<: *agent, max_cost: 1, budget: 0.04/month per context.user, run_budget: 0.03}
  asking: {<<: *agent, max_cost: 1, budget: 0.04/month per context.user, run_budget: 0.02, run_budget_approval: true}
