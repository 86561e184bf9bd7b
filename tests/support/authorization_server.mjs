// npm's oidc-provider on loopback, with rotating refresh tokens and a token exchange.
// Arguments: the folder that has node_modules, the port, the client's secret, and an access token's life in seconds.
import { createServer } from 'node:http';

const [folder, port, secret, lifetime] = process.argv.slice(2);
const { default: Provider, errors } = await import(`${folder}/node_modules/oidc-provider/lib/index.js`);

const EXCHANGE = 'urn:ietf:params:oauth:grant-type:token-exchange';
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{
    client_id: 'reach',
    client_secret: secret,
    grant_types: ['client_credentials', 'authorization_code', 'refresh_token', EXCHANGE],
    redirect_uris: ['https://example.com/callback'],
  }, {
    client_id: 'another',
    client_secret: secret,
    grant_types: ['authorization_code', 'refresh_token'],
    redirect_uris: ['https://example.com/callback'],
  }],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
  },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  rotateRefreshToken: true, // and using one twice revokes the whole grant
  clockTolerance: 0,
  ttl: { AccessToken: (_, token) => (token.gty === 'sign-in' ? 3600 : +lifetime), ClientCredentials: +lifetime, IdToken: (ctx) => +ctx.get('id-token-lifetime') || 3600, Grant: 3600, RefreshToken: 3600 },
});

provider.registerGrantType(EXCHANGE, async (ctx) => {
  const { client, params } = ctx.oidc;
  const subject = await provider.AccessToken.find(params.subject_token);
  if (!subject || params.subject_token_type !== 'urn:ietf:params:oauth:token-type:access_token') {
    throw new errors.InvalidRequest(`${params.subject_token} is not valid`);
  }
  const token = new provider.AccessToken({ client, accountId: subject.accountId, grantId: subject.grantId });
  ctx.body = {
    access_token: await token.save(),
    issued_token_type: params.subject_token_type,
    token_type: 'Bearer',
    expires_in: token.expiration,
  };
}, ['subject_token', 'subject_token_type']);

const issued = [];
const refused = [];
provider.on('grant.success', (ctx) => issued.push({ grant: ctx.oidc.params.grant_type, ...ctx.body }));
provider.on('grant.error', (_, error) => refused.push(error.error));

// What a browser's sign-in would end with.
async function signIn(accountId, clientId = 'reach') {
  const grant = new provider.Grant({ accountId, clientId });
  grant.addOIDCScope('openid offline_access');
  const shared = { accountId, client: await provider.Client.find(clientId), grantId: await grant.save(), scope: 'openid offline_access', gty: 'sign-in' };
  return {
    access_token: await new provider.AccessToken(shared).save(),
    refresh_token: await new provider.RefreshToken(shared).save(),
  };
}

const serve = provider.callback();
createServer(async (request, response) => {
  const [, route, user, client] = request.url.split('/');
  if (route === 'sign-in') response.end(JSON.stringify(await signIn(user, client)));
  else if (route === 'history') response.end(JSON.stringify({ issued, refused }));
  else serve(request, response);
}).listen(port, '127.0.0.1');
