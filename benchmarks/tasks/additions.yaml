      - capability: gitea.issueCreateIssue
      - capability: gitea.issueEditIssue
      - capability: gitea.issueCreateComment
      - capability: gitea.issueCreateIssueAttachment
      - capability: gitea.repoUpdateFile
      - capability: gitea.repoMergePullRequest
      - capability: shop.*
credentials:
  shop: {basic: {username: analyst, password: {env: SHOP_PASSWORD}}}
connectors:
  shop: {sql: {url: "${SHOP_URL}"}, credential: shop}
capabilities:
  shop.tables:
    kind: query
    connector: shop
    description: List the tables and columns of the shop's database.
    request: {describe: "*"}
  shop.query:
    kind: query
    connector: shop
    description: Run a read-only SQL query on the shop's PostgreSQL database.
    input: {type: object, properties: {sql: {type: string}}, required: [sql]}
    request: {read_only_sql: "{sql}"}
  gitea.download:
    kind: query
    connector: gitea
    description: Download a release asset or an attachment by its browser_download_url.
    input: {type: object, properties: {url: {type: string}}, required: [url]}
    request: {url: "{url}", reply: binary, links: ["/attachments/*", "/*/*/releases/download/**"]}
