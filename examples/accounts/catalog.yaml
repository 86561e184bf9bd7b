# An assistant that opens Gitea issues as the person who asks. docs/reference/accounts.md says how to set it up.
identity_providers:
  company: {issuer: "${ISSUER}", audience: support-app, client_secret: {env: LOGIN_SECRET}}

credentials:
  gitea:
    oauth2:
      grant: authorization_code
      authorize_url: ${GITEA_URL}/login/oauth/authorize
      token_url: ${GITEA_URL}/login/oauth/access_token
      client_id: ${GITEA_CLIENT_ID}
      client_secret: {env: GITEA_SECRET}
      scope: write:issue

connectors:
  gitea: {http: {base_url: "${GITEA_URL}/api/v1"}, credential: gitea}

capabilities:
  issues.create:
    kind: action
    description: Open an issue in a repository.
    connector: gitea
    input:
      type: object
      properties: {owner: {type: string}, repo: {type: string}, title: {type: string}}
      required: [owner, repo, title]
    request: {method: POST, path: "/repos/{owner}/{repo}/issues", json: {title: "{title}"}}
    result: {fields: [number, html_url, user.login]}

agents:
  support: {identity_provider: company, allow: [{capability: issues.create}]}
