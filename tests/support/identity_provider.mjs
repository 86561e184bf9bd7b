// npm's oidc-provider on loopback, with its own sign-in pages, which take any name and password.
// Arguments: the folder that has node_modules, the port, the client's secret, and its redirect URIs.
const [folder, port, secret, ...redirectUris] = process.argv.slice(2);
const { default: Provider } = await import(`${folder}/node_modules/oidc-provider/lib/index.js`);

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: 'support-app', client_secret: secret, redirect_uris: redirectUris }],
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
}).listen(port, '127.0.0.1');
