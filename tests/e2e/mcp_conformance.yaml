# The tools that the conformance suite asks a server to have, as ordinary capabilities.
connectors:
  fixture: {http: {base_url: "URL"}}

capabilities:
  test_simple_text:
    kind: query
    connector: fixture
    description: Returns a text.
    request: {method: GET, path: /text}

  test_error_handling:
    kind: query
    connector: fixture
    description: Always fails.
    request: {method: GET, path: /error}

  test_trigger_tool_change:
    kind: query
    connector: fixture
    description: Applies a catalog with other tools.
    request: {method: GET, path: /change}

  test_custom_headers:
    kind: query
    connector: fixture
    description: Has a parameter that is mirrored in a header.
    input: {type: object, properties: {region: {type: string, x-mcp-header: Region}}, required: [region]}
    request: {method: GET, path: /text, query: {region: "{region}"}}

  test_elicitation: &confirmed
    kind: query
    connector: fixture
    description: Asks the user first.
    input: {type: object, properties: {message: {type: string}}}
    request: {method: GET, path: /text}
    approval: {by: user}
  test_input_required_result_elicitation: *confirmed
  test_input_required_result_request_state: *confirmed
  test_input_required_result_tampered_state: *confirmed
  test_input_required_result_multi_round:
    kind: query
    description: Asks the user about each of two steps.
    steps:
      - {id: first, capability: test_elicitation, params: {message: first}}
      - {id: second, capability: test_elicitation, params: {message: second}, needs: [first]}

  test_image_content: {kind: query, connector: fixture, description: An image., request: {method: GET, path: /image}}
  test_audio_content: {kind: query, connector: fixture, description: A sound., request: {method: GET, path: /audio}}

agents:
  tested: {allow: [{connector: fixture}, {capability: test_input_required_result_multi_round}]}
