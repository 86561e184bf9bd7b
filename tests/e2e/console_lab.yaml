# A catalog with one of each kind of trouble, and of each kind of right.
credentials:
  lab.key: {bearer: {env: A_VARIABLE_THAT_IS_NOT_SET}}
connectors:
  lab.api: {http: {base_url: "${UPSTREAM}"}, breaker: {failures: 100}}
  lab.brittle: {http: {base_url: "${UPSTREAM}"}, breaker: {failures: 3, open_for: 1h}}
  lab.locked: {http: {base_url: "${UPSTREAM}"}, credential: lab.key}
  lab.archive: {http: {base_url: "${UPSTREAM}"}, read_only: true}
capabilities:
  lab.read: &read
    {kind: query, connector: lab.api, description: Read a sample., request: {path: /lab/read}, retry: {attempts: 1}, cost: 0.01, loop_guard: false}
  lab.weather: {<<: *read, connector: lab.brittle, description: Forecast the weather., request: {path: /lab/weather}}
  lab.tides: {<<: *read, connector: lab.brittle, description: Tell the times of the tides.}
  lab.covered: {<<: *read, description: Covered., request: {path: /lab/down}, fallback: [{capability: lab.read}]}
  lab.missing: {<<: *read, description: Often absent., request: {path: /lab/missing}}
  lab.payslips: {<<: *read, connector: lab.locked, description: List an employee's payslips.}
  lab.pay: &pay
    kind: action
    connector: lab.api
    description: Pay an invoice.
    input: {type: object, properties: {amount: {type: number}}}
    mapping: {amount: {scale: 100}}
    request: {method: POST, path: /lab/pay, json: {cents: "{amount}"}}
    approval: true
  lab.lose: {<<: *pay, description: Lose., approval: false, request: {method: POST, path: /lab/down}}
  lab.purge: {<<: *pay, description: Purge., connector: lab.archive}
  lab.ship: {<<: *pay, description: Ship., approval: false, preconditions: [{capability: lab.read, require: {result.method: GET}}]}
  lab.flow: {kind: action, description: Do both., steps: [{id: read, capability: lab.read}, {id: ship, capability: lab.ship, params: {amount: 1}}]}
agents:
  lab.bot:
    allow: [{capability: lab.*, actions: true}]
    provides: [lab.offered.*]
    writes_to: [lab.peer]
    budget: [50/day, 5/day per context.user]
  lab.peer: {}
